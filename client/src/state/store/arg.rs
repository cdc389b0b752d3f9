//! Lets a call take a key or a named value in whichever form the caller holds it.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

use bytes::Bytes;

/// An argument that stands for a `T`: a `T`, a `&T`, or a borrowed string or slice.
#[diagnostic::on_unimplemented(
    message = "expected `{T}` here, not `{Self}`",
    label = "not a `{T}`"
)]
pub trait Arg<T> {
    /// Calls `f` with the `T`.
    fn with<R>(&self, f: impl FnOnce(&T) -> R) -> R;
}

impl<T> Arg<T> for T {
    fn with<R>(&self, f: impl FnOnce(&T) -> R) -> R {
        f(self)
    }
}

impl<T> Arg<T> for &T {
    fn with<R>(&self, f: impl FnOnce(&T) -> R) -> R {
        f(self)
    }
}

macro_rules! borrowed {
    ($($borrowed:ty => $owned:ty, $own:expr;)+) => {$(
        impl Arg<$owned> for &$borrowed {
            fn with<R>(&self, f: impl FnOnce(&$owned) -> R) -> R {
                f(&$own(AsRef::as_ref(*self)))
            }
        }
    )+};
}

borrowed! {
    str => String, str::to_owned;
    str => Bytes, Bytes::copy_from_slice;
    [u8] => Bytes, Bytes::copy_from_slice;
    [u8] => Vec<u8>, <[u8]>::to_vec;
}

/// A Rust range of anything that stands for a `T`, such as `"a".."b"`, `..=7` or `..`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a range of `{T}`")]
pub trait ArgRange<T> {
    /// The lower and upper bounds, each passed through `convert`.
    fn map_bounds<R>(&self, convert: impl Fn(&T) -> R) -> (Bound<R>, Bound<R>);
}

macro_rules! ranges {
    ($($range:ty),+) => {$(
        impl<T, A: Arg<T>> ArgRange<T> for $range {
            fn map_bounds<R>(&self, convert: impl Fn(&T) -> R) -> (Bound<R>, Bound<R>) {
                let bound = |arg: &A| arg.with(&convert);
                (self.start_bound().map(bound), self.end_bound().map(bound))
            }
        }
    )+};
}

ranges!(
    Range<A>,
    RangeInclusive<A>,
    RangeFrom<A>,
    RangeTo<A>,
    RangeToInclusive<A>,
    (Bound<A>, Bound<A>)
);

impl<T> ArgRange<T> for RangeFull {
    fn map_bounds<R>(&self, _: impl Fn(&T) -> R) -> (Bound<R>, Bound<R>) {
        (Bound::Unbounded, Bound::Unbounded)
    }
}
