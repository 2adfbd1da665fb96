// SPDX-License-Identifier: GPL-2.0

//! Big-endian values that fill whole bytes of an array.

/// A value that is stored most significant byte first.
pub trait BigEndian: Copy {
    /// The stored form: a byte array.
    type Bytes: Copy + AsRef<[u8]> + AsMut<[u8]>;

    /// The stored form with every bit clear.
    const ZEROS: Self::Bytes;

    /// Converts from the stored form.
    fn decode(bytes: Self::Bytes) -> Self;

    /// Converts to the stored form.
    fn encode(self) -> Self::Bytes;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl BigEndian for $type {
            type Bytes = [u8; size_of::<$type>()];

            const ZEROS: Self::Bytes = [0; size_of::<$type>()];

            #[inline]
            fn decode(bytes: Self::Bytes) -> Self {
                Self::from_be_bytes(bytes)
            }

            #[inline]
            fn encode(self) -> Self::Bytes {
                self.to_be_bytes()
            }
        }
    )*};
}

integers!(u8, u16, u32, u64);

impl<const N: usize> BigEndian for [u8; N] {
    type Bytes = Self;

    const ZEROS: Self = [0; N];

    #[inline]
    fn decode(bytes: Self) -> Self {
        bytes
    }

    #[inline]
    fn encode(self) -> Self {
        self
    }
}

/// A byte array that holds big-endian fields. A field that does not fit is a build error.
pub trait Fields {
    /// Reads the field at offset `AT`.
    fn field<const AT: usize, T: BigEndian>(&self) -> T;

    /// Writes the field at offset `AT`.
    fn set_field<const AT: usize, T: BigEndian>(&mut self, value: T);
}

impl<const N: usize> Fields for [u8; N] {
    #[inline]
    fn field<const AT: usize, T: BigEndian>(&self) -> T {
        const { assert!(AT + size_of::<T::Bytes>() <= N) };
        let mut field = T::ZEROS;
        field
            .as_mut()
            .copy_from_slice(&self[AT..AT + size_of::<T::Bytes>()]);
        T::decode(field)
    }

    #[inline]
    fn set_field<const AT: usize, T: BigEndian>(&mut self, value: T) {
        const { assert!(AT + size_of::<T::Bytes>() <= N) };
        self[AT..AT + size_of::<T::Bytes>()].copy_from_slice(value.encode().as_ref());
    }
}

/// Defines a distinct type for a big-endian value.
macro_rules! newtype {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(transparent)]
        pub struct $name(pub $inner);

        impl $crate::BigEndian for $name {
            type Bytes = <$inner as $crate::BigEndian>::Bytes;

            const ZEROS: Self::Bytes = <$inner as $crate::BigEndian>::ZEROS;

            #[inline]
            fn decode(bytes: Self::Bytes) -> Self {
                Self($crate::BigEndian::decode(bytes))
            }

            #[inline]
            fn encode(self) -> Self::Bytes {
                $crate::BigEndian::encode(self.0)
            }
        }
    };
}
