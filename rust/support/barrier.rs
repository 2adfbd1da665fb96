// SPDX-License-Identifier: GPL-2.0

//! Memory barriers for hot paths.
//!
//! Those of [`kernel::sync::barrier`] each cost a call into C, even where the barrier is no
//! instruction at all. These are inline on x86-64, and the kernel crate's elsewhere.

macro_rules! barriers {
    ($($(#[$doc:meta])* $name:ident: $x86:literal, $function:ident($ordering:ident);)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() {
            #[cfg(CONFIG_X86_64)]
            // SAFETY: A fence, or nothing, changes no register and no memory.
            unsafe {
                core::arch::asm!($x86, options(nostack, preserves_flags))
            };
            #[cfg(not(CONFIG_X86_64))]
            kernel::sync::barrier::$function(kernel::sync::barrier::$ordering);
        }
    )*};
}

barriers! {
    /// Orders all earlier accesses before all later ones, registers included.
    mb: "mfence", mb(Full);
    /// Orders earlier reads before later ones, registers included.
    rmb: "lfence", mb(Read);
    /// Orders earlier writes before later ones, registers included.
    wmb: "sfence", mb(Write);
    /// Orders reads of coherent memory: an entry's ownership bit, then its contents.
    dma_rmb: "", dma_mb(Read);
    /// Orders writes to coherent memory: an entry's contents, then its ownership bit.
    dma_wmb: "", dma_mb(Write);
}
