// SPDX-License-Identifier: GPL-2.0

//! Scatter and gather lists.

use crate::{Access, Denied, Host, Remote, Segment, SendRequest};

/// Checks a range. An empty one needs no valid key.
pub(crate) fn check(
    host: &mut impl Host,
    at: Remote,
    length: u32,
    access: Access,
) -> Result<(), Denied> {
    match length {
        0 => Ok(()),
        _ if at.address.checked_add(u64::from(length) - 1).is_none() => Err(Denied),
        _ => host.check(at.key, at.address, length.into(), access),
    }
}

pub(crate) fn check_list(
    host: &mut impl Host,
    list: &[Segment],
    access: Access,
) -> Result<(), Denied> {
    list.iter()
        .try_for_each(|s| check(host, s.start(), s.length, access))
}

/// Reads at most a packet's worth.
pub(crate) fn load(
    host: &mut impl Host,
    at: Remote,
    length: u32,
    access: Access,
) -> Result<Vec<u8>, Denied> {
    check(host, at, length, access)?;
    let mut data = vec![0; length as usize];
    if length != 0 {
        host.read(at.key, at.address, &mut data)?;
    }
    Ok(data)
}

/// Writes at most a packet's worth.
pub(crate) fn store(
    host: &mut impl Host,
    at: Remote,
    data: &[u8],
    access: Access,
) -> Result<(), Denied> {
    check(host, at, data.len() as u32, access)?;
    if data.is_empty() {
        Ok(())
    } else {
        host.write(at.key, at.address, data)
    }
}

/// The parts of `list` that hold `length` bytes from `offset` on.
fn window(
    list: &[Segment],
    mut offset: u32,
    mut length: u32,
) -> impl Iterator<Item = (Remote, u32)> {
    list.iter().filter_map(move |segment| {
        let skipped = offset.min(segment.length);
        let taken = length.min(segment.length - skipped);
        offset -= skipped;
        length -= taken;
        (taken != 0).then(|| (segment.start().offset(skipped), taken))
    })
}

/// Reads `length` bytes of a message, which must have them, from `offset` on.
pub(crate) fn gather(
    host: &mut impl Host,
    request: &SendRequest,
    offset: u32,
    length: u32,
) -> Result<Vec<u8>, Denied> {
    let inline = request.inline.iter().skip(offset as usize);
    let mut data: Vec<u8> = inline.take(length as usize).copied().collect();
    let offset = offset.saturating_sub(request.inline.len() as u32);
    for (at, length) in window(&request.segments, offset, length - data.len() as u32) {
        data.append(&mut load(host, at, length, Access::LocalRead)?);
    }
    Ok(data)
}

/// Writes `data` into a buffer, which must have room for it, from `offset` on.
pub(crate) fn scatter(
    host: &mut impl Host,
    list: &[Segment],
    offset: u32,
    mut data: &[u8],
) -> Result<(), Denied> {
    for (at, length) in window(list, offset, data.len() as u32) {
        let (part, rest) = data.split_at(length as usize);
        store(host, at, part, Access::LocalWrite)?;
        data = rest;
    }
    Ok(())
}

impl Segment {
    fn start(&self) -> Remote {
        Remote {
            address: self.address,
            key: self.key,
        }
    }
}

impl Remote {
    pub(crate) fn offset(self, bytes: u32) -> Self {
        Self {
            address: self.address.wrapping_add(bytes.into()),
            ..self
        }
    }
}

/// Converts an atomic's operand from little-endian order to that of the host's memory, or back.
pub(crate) fn in_host_order(host: &impl Host, mut word: [u8; 8]) -> [u8; 8] {
    if host.is_big_endian() {
        word.reverse();
    }
    word
}
