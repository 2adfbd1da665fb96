// SPDX-License-Identifier: GPL-2.0

//! Module parameters that appear in sysfs.
//!
//! Those of `module!` cannot be read or written there. These are parsed and shown by the same C
//! code as a C module's, so they accept the same text and `modinfo` gives the same types.

use crate::bindings;
use core::cell::UnsafeCell;
use kernel::prelude::*;

/// Declares module parameters, each as a static [`Param`].
///
/// ```ignore
/// support::module_params! {
///     pub(crate) static MSI_X: i32 = 1, "msi_x", 0o444, "use MSI-X if nonzero";
///     pub(crate) static VERBOSE: bool = false, "verbose", 0o644, "log every event";
/// }
/// ```
#[macro_export]
macro_rules! module_params {
    ($($vis:vis static $ident:ident: $type:ident = $default:expr,
       $name:literal, $mode:literal, $help:literal;)*) => {$(
        #[doc = $help]
        $vis static $ident: $crate::param::Param<$type> = $crate::param::Param::new($default);

        const _: () = {
            #[link_section = "__param"]
            #[used(compiler)]
            static DESCRIPTOR: $crate::param::Descriptor =
                $crate::param::Descriptor::new(::kernel::c_str!($name), &$ident, $mode);
        };
        $crate::modinfo!("parmtype", concat!($name, ":", $crate::module_params!(@type $type)));
        $crate::modinfo!("parm", concat!($name, ":", $help));
    )*};
    (@type i32) => { "int" };
    (@type u32) => { "uint" };
    (@type bool) => { "bool" };
    (@type Text) => { "charp" };
}

/// Adds a field to what `modinfo` shows.
#[macro_export]
macro_rules! modinfo {
    ($key:literal, $value:expr) => {
        const _: () = {
            const TEXT: &str = concat!($key, "=", $value, "\0");
            #[link_section = ".modinfo"]
            #[used(compiler)]
            static FIELD: [u8; TEXT.len()] = *TEXT.as_bytes().first_chunk().unwrap();
        };
    };
}

/// A type that a parameter can have.
///
/// # Safety
///
/// `OPS` must read and write exactly one valid `Self`, in a single access.
pub unsafe trait Value: Copy + Send {
    #[doc(hidden)]
    const OPS: *const bindings::kernel_param_ops;
    /// The permissions that its file in sysfs may have.
    const MODES: u16 = 0o664;
}

// SAFETY: These operations are for a C `int`.
unsafe impl Value for i32 {
    const OPS: *const bindings::kernel_param_ops = &raw const bindings::param_ops_int;
}

// SAFETY: These operations are for a C `unsigned int`.
unsafe impl Value for u32 {
    const OPS: *const bindings::kernel_param_ops = &raw const bindings::param_ops_uint;
}

// SAFETY: These operations are for a C `bool`.
unsafe impl Value for bool {
    const OPS: *const bindings::kernel_param_ops = &raw const bindings::param_ops_bool;
}

/// The value of a string parameter, which can be given only when the module is loaded.
///
/// # Invariants
///
/// It points to a C string that does not change while the module's code can run.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    /// Wraps a default value.
    pub const fn new(text: &'static CStr) -> Self {
        // INVARIANT: The string is static.
        Self(kernel::str::as_char_ptr_in_const_context(text))
    }

    /// The string.
    pub fn as_c_str(self) -> &'static CStr {
        // SAFETY: The type invariant is what this requires.
        unsafe { CStr::from_char_ptr(self.0) }
    }
}

// SAFETY: The string never changes.
unsafe impl Send for Text {}

// SAFETY: These operations store a pointer to a copy of the string. They free that copy when the
// module is gone, or on a write through sysfs, which `MODES` rules out.
unsafe impl Value for Text {
    const OPS: *const bindings::kernel_param_ops = &raw const bindings::param_ops_charp;
    const MODES: u16 = 0o444;
}

/// The value of a module parameter, which a write to sysfs may change at any time.
pub struct Param<T>(UnsafeCell<T>);

// SAFETY: The value is only ever read and written whole, as by `READ_ONCE()` and `WRITE_ONCE()`.
unsafe impl<T: Value> Sync for Param<T> {}

impl<T: Value> Param<T> {
    #[doc(hidden)]
    pub const fn new(default: T) -> Self {
        Self(UnsafeCell::new(default))
    }

    /// The present value.
    #[inline]
    pub fn get(&self) -> T {
        // SAFETY: The cell always holds a valid `T`, which is read in one access.
        unsafe { self.0.get().read_volatile() }
    }

    /// Replaces the value, so that sysfs shows the one in effect.
    pub fn set(&self, value: T) {
        // SAFETY: The cell is valid for writes, and no reference to its contents exists.
        unsafe { self.0.get().write_volatile(value) }
    }
}

/// An entry of the module's table of parameters.
#[doc(hidden)]
#[repr(transparent)]
pub struct Descriptor(bindings::kernel_param);

// SAFETY: It never changes, and Rust never reads it.
unsafe impl Sync for Descriptor {}

impl Descriptor {
    pub const fn new<T: Value>(name: &'static CStr, param: &'static Param<T>, mode: u16) -> Self {
        assert!(mode & !T::MODES == 0, "not a mode for this parameter");
        Self(bindings::kernel_param {
            name: kernel::str::as_char_ptr_in_const_context(name),
            mod_: (&raw const bindings::__this_module).cast_mut(),
            ops: T::OPS,
            perm: mode,
            level: -1,
            flags: 0,
            __bindgen_anon_1: bindings::kernel_param__bindgen_ty_1 {
                arg: param.0.get().cast(),
            },
        })
    }
}
