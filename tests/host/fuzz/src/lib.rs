// SPDX-License-Identifier: GPL-2.0

//! What `make fuzz` feeds to the drivers' pure decoders.
//!
//! Overflow checks are on, as in the kernel, where a panic would be a `BUG()`.

mod ehca;
mod mthca;

/// The fuzzer's bytes, followed by as many zeros as it takes.
struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let (head, rest) = self.0.split_at(self.0.len().min(N));
        let mut bytes = [0; N];
        bytes[..head.len()].copy_from_slice(head);
        self.0 = rest;
        bytes
    }

    fn u8(&mut self) -> u8 {
        self.bytes::<1>()[0]
    }

    fn u32(&mut self) -> u32 {
        u32::from_be_bytes(self.bytes())
    }

    fn u64(&mut self) -> u64 {
        u64::from_be_bytes(self.bytes())
    }

    fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.u8()) % choices.len()]
    }
}

/// libFuzzer's entry point. An input's first bytes choose the decoder.
///
/// # Safety
///
/// `data` must point to `size` bytes.
#[export_name = "LLVMFuzzerTestOneInput"]
pub unsafe extern "C" fn test_one_input(data: *const u8, size: usize) -> i32 {
    // SAFETY: by the caller's promise.
    let mut input = Input(unsafe { std::slice::from_raw_parts(data, size) });
    let targets = input.choose(&[mthca::TARGETS, ehca::TARGETS]);
    input.choose(targets)(&mut input);
    0
}
