//! Compares the ranges of numbers, and the lengths and formats of strings.

use std::fmt;

use serde_json::{Number, Value};

use super::Finding;
use super::shape::{Kind, Shape};

/// A place on the number line. The fields compare in order: `exact` tells apart
/// integers that round to one float, and `nudge` marks an exclusive bound.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Point {
    approximate: f64,
    exact: i128,
    exclusive_offset: i8,
}

impl Point {
    fn integer(exact: i128) -> Self {
        Self {
            approximate: exact as f64,
            exact,
            exclusive_offset: 0,
        }
    }

    fn float(approximate: f64) -> Self {
        Self {
            approximate,
            exact: approximate as i128,
            exclusive_offset: 0,
        }
    }

    fn of(number: &Number) -> Option<Self> {
        let integer = number.as_i128().map(Self::integer);
        integer.or_else(|| number.as_f64().map(Self::float))
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.exact as f64 == self.approximate {
            write!(f, "{}", self.exact)?;
        } else {
            write!(f, "{:?}", self.approximate)?;
        }
        f.write_str(if self.exclusive_offset == 0 {
            ""
        } else {
            " (exclusive)"
        })
    }
}

#[derive(Clone, Copy)]
struct Range(Point, Point);

impl Range {
    fn all() -> Self {
        Self(Point::float(f64::NEG_INFINITY), Point::float(f64::INFINITY))
    }

    fn integers(min: impl Into<i128>, max: impl Into<i128>) -> Self {
        Self(Point::integer(min.into()), Point::integer(max.into()))
    }

    /// schemars gives the wider integers a format and no bounds.
    fn of_format(format: &str) -> Option<Self> {
        Some(match format {
            "int8" => Self::integers(i8::MIN, i8::MAX),
            "int16" => Self::integers(i16::MIN, i16::MAX),
            "int32" => Self::integers(i32::MIN, i32::MAX),
            "int64" | "int" => Self::integers(i64::MIN, i64::MAX),
            "int128" => Self::integers(i128::MIN, i128::MAX),
            "uint8" => Self::integers(0, u8::MAX),
            "uint16" => Self::integers(0, u16::MAX),
            "uint32" => Self::integers(0, u32::MAX),
            "uint64" | "uint" => Self::integers(0, u64::MAX),
            "uint128" => Self(Point::integer(0), Point::float(u128::MAX as f64)),
            "float" | "double" => Self::all(),
            _ => return None,
        })
    }

    fn narrow(&mut self, Self(min, max): Self) {
        if min > self.0 {
            self.0 = min;
        }
        if max < self.1 {
            self.1 = max;
        }
    }

    /// Narrows by a pair of keywords.
    fn within(
        mut self,
        shape: &Shape,
        [min, max]: [&'static str; 2],
        exclusive_offset: i8,
    ) -> Self {
        let points = |keyword| shape.all(keyword).filter_map(|v| Point::of(v.as_number()?));
        for point in points(min) {
            self.narrow(Self(
                Point {
                    exclusive_offset,
                    ..point
                },
                self.1,
            ));
        }
        for point in points(max) {
            self.narrow(Self(
                self.0,
                Point {
                    exclusive_offset: -exclusive_offset,
                    ..point
                },
            ));
        }
        self
    }

    fn of_numbers(shape: &Shape) -> Self {
        if let Some(point) = shape.exact.and_then(|value| Point::of(value.as_number()?)) {
            return Self(point, point);
        }
        let mut range = Self::all().within(shape, ["minimum", "maximum"], 0).within(
            shape,
            ["exclusiveMinimum", "exclusiveMaximum"],
            1,
        );
        texts(shape, "format")
            .filter_map(Self::of_format)
            .for_each(|by| range.narrow(by));
        range
    }

    fn of_lengths(shape: &Shape, keywords: [&'static str; 2]) -> Self {
        if let Some(text) = shape.exact.and_then(Value::as_str) {
            let length = text.chars().count() as u64;
            return Self::integers(length, length);
        }
        Self(Point::integer(0), Self::all().1).within(shape, keywords, 0)
    }

    fn holds(self, other: Self) -> bool {
        self.0 <= other.0 && other.1 <= self.1
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(min, max) = self;
        match (min.approximate.is_finite(), max.approximate.is_finite()) {
            _ if min == max => write!(f, "{min}"),
            (true, true) => write!(f, "{min} to {max}"),
            (true, false) => write!(f, "{min} or more"),
            (false, true) => write!(f, "up to {max}"),
            (false, false) => f.write_str("anything"),
        }
    }
}

fn texts<'a>(shape: &Shape<'a>, keyword: &'static str) -> impl Iterator<Item = &'a str> {
    shape.all(keyword).filter_map(Value::as_str)
}

/// The values of `keyword` that the reader has and the writer lacks.
fn unmatched<'a>(writer: &Shape, reader: &Shape<'a>, keyword: &'static str) -> Vec<&'a str> {
    let lacks = |wanted: &&str| texts(writer, keyword).all(|found| found != *wanted);
    texts(reader, keyword).filter(lacks).collect()
}

fn fits(what: &str, written: Range, read: Range) -> Option<Finding> {
    let reason = || format!("{what} may be {written}, but the reader takes {read}");
    (!read.holds(written)).then(|| Finding::breaks(reason()))
}

pub(super) fn numbers(writer: &Shape, reader: &Shape) -> Vec<Finding> {
    let written = Range::of_numbers(writer);
    let mut findings = Vec::from_iter(fits("the value", written, Range::of_numbers(reader)));
    let holds_integers_to = |bits: u32| {
        writer.kind == Kind::Integer
            && Range::integers(-(1_i64 << bits), 1_i64 << bits).holds(written)
    };
    for format in unmatched(writer, reader, "format") {
        let is_exact = match format {
            "float" => holds_integers_to(f32::MANTISSA_DIGITS),
            "double" => writer.kind == Kind::Number || holds_integers_to(f64::MANTISSA_DIGITS),
            _ if Range::of_format(format).is_some() => true,
            _ => {
                findings.push(Finding::undecided(format!(
                    "the reader wants the format `{format}`"
                )));
                continue;
            }
        };
        if !is_exact {
            findings.push(Finding::alters(format!(
                "the reader's `{format}` would round the value"
            )));
        }
    }
    findings
}

pub(super) fn lengths(
    writer: &Shape,
    reader: &Shape,
    keywords: [&'static str; 2],
) -> Option<Finding> {
    let range = |shape| Range::of_lengths(shape, keywords);
    fits("the length", range(writer), range(reader))
}

pub(super) fn strings(writer: &Shape, reader: &Shape) -> Vec<Finding> {
    let mut findings = Vec::from_iter(lengths(writer, reader, ["minLength", "maxLength"]));
    for keyword in ["format", "pattern"] {
        let wanted = unmatched(writer, reader, keyword).into_iter();
        findings.extend(wanted.map(|wanted| {
            Finding::undecided(format!("the reader wants the {keyword} `{wanted}`"))
        }));
    }
    findings
}
