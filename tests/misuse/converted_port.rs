// SPDX-License-Identifier: GPL-2.0

//! A port or a request of one provider cannot become that of its subtype or supertype.

use rdma::{Port, SendRequest};

struct Card<F>(F);
type General = Card<for<'a> fn(&'a u8)>;
type Special = Card<fn(&'static u8)>;

#[cfg(misuse)]
fn port(port: Port<Special>) -> Port<General> {
    port // error E0308
}

#[cfg(misuse)]
fn request(request: SendRequest<'_, General>) -> SendRequest<'_, Special> {
    request // error E0308
}
