//! Prints results, as a table or as JSON Lines.

use anyhow::Result;
use serde::Serialize;

/// One comparison. Its `ratio` is above 1 where ours is better.
#[derive(Debug, Clone, Serialize)]
pub struct Row {
    name: String,
    ours: f64,
    theirs: f64,
    ratio: f64,
    unit: &'static str,
    against: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    floor: Option<f64>,
}

impl Row {
    /// Compares `ours` with `theirs`, the figure of what `against` names.
    pub fn new(
        name: impl Into<String>,
        unit: &'static str,
        ours: f64,
        against: &str,
        theirs: f64,
    ) -> Self {
        let round = |value: f64| (value * 1000.0).round() / 1000.0;
        let (name, against, ratio) = (name.into(), against.to_owned(), round(theirs / ours));
        Self {
            name,
            ours: round(ours),
            theirs: round(theirs),
            ratio,
            unit,
            against,
            floor: None,
        }
    }

    /// Marks the figures as ones of which more is better, such as rates.
    #[must_use]
    pub fn higher_is_better(self) -> Self {
        Self {
            ratio: (self.ours / self.theirs * 1000.0).round() / 1000.0,
            ..self
        }
    }

    /// Adds the cost of the work that ours cannot do without, such as only sending the same bytes.
    #[must_use]
    pub fn with_floor(self, floor: f64) -> Self {
        Self {
            floor: Some(floor.round()),
            ..self
        }
    }
}

/// Where rows go.
#[derive(Debug)]
pub struct Report {
    as_json: bool,
}

impl Report {
    /// Begins the output.
    pub fn begin(as_json: bool) -> Self {
        if !as_json {
            print_columns([
                "name", "ours", "theirs", "ratio", "floor", "unit", "against",
            ]);
        }
        Self { as_json }
    }

    /// Prints a row.
    pub fn add(&self, row: &Row) -> Result<()> {
        if self.as_json {
            println!("{}", serde_json::to_string(row)?);
            return Ok(());
        }
        let number = |value: f64| format!("{value:.*}", if value < 100.0 { 2 } else { 0 });
        let [ours, theirs, ratio] = [row.ours, row.theirs, row.ratio].map(number);
        let floor = row.floor.map(number).unwrap_or_default();
        print_columns([
            &row.name,
            &ours,
            &theirs,
            &ratio,
            &floor,
            row.unit,
            &row.against,
        ]);
        Ok(())
    }
}

fn print_columns([name, ours, theirs, ratio, floor, unit, against]: [&str; 7]) {
    println!("{name:<34}{ours:>10}{theirs:>10}{ratio:>7}{floor:>8}  {unit:<16}{against}");
}

/// The middle value, which one disturbed run does not move.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
