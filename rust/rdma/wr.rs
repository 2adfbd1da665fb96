// SPDX-License-Identifier: GPL-2.0

//! Work requests, their completions, and what ties one to the other.

pub(crate) mod anchor;
pub(crate) mod completion;
pub(crate) mod handles;
pub(crate) mod opcode;
pub(crate) mod posted;
pub(crate) mod request;
pub(crate) mod request_ids;
pub(crate) mod work_queue;
