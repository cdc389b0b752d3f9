//! Checks a request against the bounds of its contract before it is sent.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::{Base64, ByteArray, Cursor, Name};

/// A request that the server would refuse, and so was not sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{field}` {problem}")]
pub struct InvalidRequest {
    field: String,
    problem: String,
}

impl InvalidRequest {
    pub(super) fn new(field: &str, problem: String) -> Self {
        let field = field.to_owned();
        Self { field, problem }
    }

    /// The path to the field at fault, such as `records[3].key_base64`.
    pub fn field(&self) -> &str {
        &self.field
    }

    fn within(mut self, parent: impl Display) -> Self {
        let dot = if self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{parent}{dot}{}", self.field);
        self
    }
}

/// A value with bounded fields somewhere inside it.
pub trait Validate {
    /// Reports the first field that is out of bounds.
    fn check(&self) -> Result<(), InvalidRequest>;
}

/// Checks the bounded fields inside the value of `field`.
pub fn nested(field: &str, value: &impl Validate) -> Result<(), InvalidRequest> {
    value.check().map_err(|error| error.within(field))
}

impl<T: Validate> Validate for Option<T> {
    fn check(&self) -> Result<(), InvalidRequest> {
        self.as_ref().map_or(Ok(()), T::check)
    }
}

impl<T: Validate> Validate for Box<T> {
    fn check(&self) -> Result<(), InvalidRequest> {
        T::check(self)
    }
}

impl<T: Validate> Validate for Vec<T> {
    fn check(&self) -> Result<(), InvalidRequest> {
        check_each(self.iter().enumerate())
    }
}

impl<K: Display, T: Validate> Validate for BTreeMap<K, T> {
    fn check(&self) -> Result<(), InvalidRequest> {
        check_each(self.iter())
    }
}

fn check_each<'a, T: Validate + 'a>(
    mut items: impl Iterator<Item = (impl Display, &'a T)>,
) -> Result<(), InvalidRequest> {
    items.try_for_each(|(at, item)| item.check().map_err(|e| e.within(format_args!("[{at}]"))))
}

/// A value that bounds apply to: a number by its value, anything else by its length.
pub trait Bounded {
    /// The type of the measure and of its bounds.
    type Measure: PartialOrd + Display;

    /// What is measured, for messages.
    const WHAT: &str;

    /// The measure, unless the value is absent.
    fn measure(&self) -> Option<Self::Measure>;
}

/// Checks that the value of `field` lies within the inclusive bounds.
pub fn bounds<T: Bounded>(
    field: &str,
    value: &T,
    min: Option<T::Measure>,
    max: Option<T::Measure>,
) -> Result<(), InvalidRequest> {
    let Some(found) = value.measure() else {
        return Ok(());
    };
    let (end, bound) = match (min, max) {
        (Some(min), _) if found < min => ("least", min),
        (_, Some(max)) if found > max => ("most", max),
        _ => return Ok(()),
    };
    let problem = format!("{} {found}, and the {end} allowed is {bound}", T::WHAT);
    Err(InvalidRequest::new(field, problem))
}

impl<T: Bounded> Bounded for Option<T> {
    type Measure = T::Measure;
    const WHAT: &str = T::WHAT;

    fn measure(&self) -> Option<T::Measure> {
        self.as_ref()?.measure()
    }
}

macro_rules! bounded {
    ($measure:ty, $what:literal, |$value:ident| $how:expr; $([$($generic:ident),*] $type:ty),*) => {$(
        impl<$($generic),*> Bounded for $type {
            type Measure = $measure;
            const WHAT: &str = $what;

            fn measure(&self) -> Option<$measure> {
                let $value = self;
                Some($how)
            }
        }
    )*};
}

bounded!(i128, "is", |number| i128::from(*number); [] u8, [] u16, [] u32, [] u64, [] i32, [] i64);
bounded!(f32, "is", |number| *number; [] f32);
bounded!(f64, "is", |number| *number; [] f64);
bounded!(i128, "has a length in bytes of", |bytes| bytes.len() as i128; [] String, [] Base64, [] ByteArray);
bounded!(i128, "has a length in bytes of", |text| text.as_str().len() as i128; [] Name, [] Cursor);
bounded!(i128, "has a length of", |items| items.len() as i128; [T] Vec<T>, [K, V] BTreeMap<K, V>);
