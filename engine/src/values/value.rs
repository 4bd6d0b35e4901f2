//! `Value`: a type's stable name, and its size in memory.

use std::borrow::Cow;

use bytes::Bytes;

/// A type whose values can be put in a block.
///
/// ```
/// use std::borrow::Cow;
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Visit {
///     page: String,
///     seconds: u32,
/// }
///
/// impl blockyard::Value for Visit {
///     fn type_name() -> Cow<'static, str> {
///         "visit-v1".into()
///     }
///
///     fn heap_bytes(&self) -> usize {
///         self.page.heap_bytes()
///     }
/// }
/// ```
pub trait Value: Send + Sync + 'static {
    /// The name that is stored with the block and checked by every read. Keep it the same from
    /// build to build, and change it when the encoding changes.
    fn type_name() -> Cow<'static, str>;

    /// The heap memory that this value owns, which counts against the budget beside its own size.
    fn heap_bytes(&self) -> usize;
}

/// What an allocation takes, with the header and rounding of common allocators.
fn allocation_bytes(len: usize) -> usize {
    if len == 0 { 0 } else { (len + 8).next_multiple_of(16).max(32) }
}

macro_rules! flat_values {
    ($($name:ty),*) => {$(
        impl Value for $name {
            fn type_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn heap_bytes(&self) -> usize {
                0
            }
        }
    )*};
}

flat_values!(
    (),
    bool,
    char,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    i128,
    isize,
    u8,
    u16,
    u32,
    u64,
    u128,
    usize
);

macro_rules! tuple_values {
    ($(($($name:ident $index:tt),+))*) => {$(
        impl<$($name: Value),+> Value for ($($name,)+) {
            fn type_name() -> Cow<'static, str> {
                format!("({})", [$($name::type_name()),+].join(", ")).into()
            }

            fn heap_bytes(&self) -> usize {
                0 $(+ self.$index.heap_bytes())+
            }
        }
    )*};
}

tuple_values!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

impl Value for String {
    fn type_name() -> Cow<'static, str> {
        "String".into()
    }

    fn heap_bytes(&self) -> usize {
        allocation_bytes(self.capacity())
    }
}

/// Counts the bytes in view, which may be less than what they keep alive.
impl Value for Bytes {
    fn type_name() -> Cow<'static, str> {
        "Bytes".into()
    }

    fn heap_bytes(&self) -> usize {
        allocation_bytes(self.len())
    }
}

impl<T: Value> Value for Vec<T> {
    fn type_name() -> Cow<'static, str> {
        format!("Vec<{}>", T::type_name()).into()
    }

    fn heap_bytes(&self) -> usize {
        allocation_bytes(self.capacity() * size_of::<T>())
            + self.iter().map(T::heap_bytes).sum::<usize>()
    }
}

impl<T: Value, const N: usize> Value for [T; N] {
    fn type_name() -> Cow<'static, str> {
        format!("[{}; {N}]", T::type_name()).into()
    }

    fn heap_bytes(&self) -> usize {
        self.iter().map(T::heap_bytes).sum()
    }
}

impl<T: Value> Value for Option<T> {
    fn type_name() -> Cow<'static, str> {
        format!("Option<{}>", T::type_name()).into()
    }

    fn heap_bytes(&self) -> usize {
        self.as_ref().map_or(0, T::heap_bytes)
    }
}

impl<T: Value> Value for Box<T> {
    fn type_name() -> Cow<'static, str> {
        T::type_name()
    }

    fn heap_bytes(&self) -> usize {
        allocation_bytes(size_of::<T>()) + T::heap_bytes(self)
    }
}
