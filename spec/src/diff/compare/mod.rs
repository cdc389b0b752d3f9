//! Finds the differences between two contracts. Nothing here says whether one is harmful.

mod classifier;
mod errors;
mod fields;
mod operations;
mod types;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;

use super::Direction;
use super::reach::{Graph, Scope};
use super::rules::Change;
use crate::model::{
    ApiKey, Contract, Dialect, EnumValue, ErrorDef, Field, Limit, Located, Operation, Remark,
    TypeDef, Variant,
};
use crate::{Place, naming};

pub(super) struct Differences {
    pub(super) list: Vec<Difference>,
    pub(super) graph: Graph,
}

pub(super) struct Difference {
    pub(super) change: Change,
    pub(super) site: Site,
    pub(super) before: Option<String>,
    pub(super) after: Option<String>,
    pub(super) effect: Effect,
    /// Whether the new server refuses what it does not expect here, rather than ignoring or clamping it.
    pub(super) refused: bool,
}

/// What a difference does to the generated Rust.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Same,
    /// Only the arguments of a struct's `new` change.
    Constructor,
    /// A field or a type changes.
    Type,
}

/// An item, as it stands in one contract or both.
#[derive(Clone)]
pub(super) struct Site {
    pub(super) subject: String,
    pub(super) scope: Scope,
    pub(super) old: Option<Place>,
    pub(super) new: Option<Place>,
    /// Whether it is a field that another struct defines.
    pub(super) copied: bool,
    /// The index, in each contract, of the named type that it lies in.
    holders: Option<[usize; 2]>,
}

pub(super) fn compare(old: &Contract, new: &Contract) -> Differences {
    let mut graph = Graph::default();
    let whole = Site {
        subject: String::new(),
        scope: graph.scope(Direction::None),
        old: Some(old.version_place.clone()),
        new: Some(new.version_place.clone()),
        copied: false,
        holders: None,
    };
    let mut comparer = Comparer {
        old,
        new,
        same_dialect: old.dialect == new.dialect,
        pairs: types::Pairs::new(old, new),
        errors: HashMap::new(),
        kept_operations: Vec::new(),
        out: Differences {
            list: Vec::new(),
            graph,
        },
    };
    comparer.header(&whole.named("contract"));
    comparer.errors(&whole);
    comparer.operations(&whole);
    comparer.named_types(&whole);
    if [old.dialect, new.dialect] == [Dialect::Contract; 2] {
        comparer.classifiers(&whole);
    }
    if comparer.same_dialect {
        comparer.limits(&whole.named("limits"));
        comparer.remarks(&whole);
    }
    comparer.out
}

struct Comparer<'a> {
    old: &'a Contract,
    new: &'a Contract,
    /// Whether the two can state the same things.
    same_dialect: bool,
    pairs: types::Pairs,
    /// The scope of each error.
    errors: HashMap<&'a str, Scope>,
    /// The old id, the new id and the scope of each operation that both have.
    kept_operations: Vec<([&'a str; 2], Scope)>,
    out: Differences,
}

impl Comparer<'_> {
    fn found(&mut self, site: &Site, change: Change) -> &mut Difference {
        self.out.list.push_mut(Difference {
            change,
            site: site.clone(),
            before: None,
            after: None,
            effect: Effect::Same,
            refused: false,
        })
    }

    /// Reports `change` if the two values differ.
    fn differ<T: PartialEq + Display>(&mut self, site: &Site, change: Change, old: T, new: T) {
        if old != new {
            self.found(site, change).before(old).after(new);
        }
    }

    /// A part of `site` that travels in one direction.
    fn part(&mut self, site: &Site, direction: Direction) -> Site {
        let scope = self.out.graph.scope(direction);
        self.out.graph.hold(site.scope, scope);
        Site {
            scope,
            ..site.clone()
        }
    }

    fn wording<'t>(
        &mut self,
        site: &Site,
        texts: impl IntoIterator<Item = [Option<&'t String>; 2]>,
    ) {
        for pair in texts {
            let [old, new] = pair.map(|text| {
                text.map(|text| collapse_whitespace(text))
                    .filter(|text| !text.is_empty())
            });
            if self.same_dialect && old != new {
                self.found(site, Change::WordingChanged).values(old, new);
            }
        }
    }

    fn deprecation(&mut self, site: &Site, old: &Option<String>, new: &Option<String>) {
        match (old, new) {
            (None, Some(why)) if self.same_dialect => {
                _ = self.found(site, Change::Deprecated).after(why)
            }
            (Some(why), None) if self.same_dialect => {
                _ = self.found(site, Change::NoLongerDeprecated).before(why)
            }
            _ => self.wording(site, [[old.as_ref(), new.as_ref()]]),
        }
    }

    /// Reports the items that both sides have under different Rust names.
    fn rust_names<T: Item>(
        &mut self,
        parent: &Site,
        items: [&[&T]; 2],
        [old, new]: [Vec<String>; 2],
    ) {
        let before: HashMap<_, _> = names(items[0]).zip(items[0].iter().zip(old)).collect();
        for (item, after) in items[1].iter().zip(&new) {
            if let Some((was, before)) = before.get(item.name()) {
                let site = parent.child(&Pair::Kept(**was, *item));
                self.differ(&site, Change::RustNameChanged, before, after);
            }
        }
    }

    /// Pairs up the values of an enum, the cases of a union or the errors.
    fn cases<'t, T: Item + naming::Member + 't>(
        &mut self,
        parent: &Site,
        sides: [impl IntoIterator<Item = &'t T>; 2],
    ) -> Vec<(Site, Pair<'t, T>)> {
        let [old, new] = sides.map(Vec::from_iter);
        let rust = [&old, &new].map(|items| naming::variant_names(items.iter().copied()));
        self.rust_names(parent, [&old, &new], rust);
        parent.children([old, new])
    }

    fn header(&mut self, site: &Site) {
        let (old, new) = (self.old, self.new);
        self.differ(
            site,
            Change::ProtocolMajorChanged,
            old.protocol_major,
            new.protocol_major,
        );
        if self.same_dialect {
            // A header's name has no case.
            let [before, after] = [old, new].map(|contract| match contract.api_key.clone() {
                ApiKey::Header { name, prefix } => ApiKey::Header {
                    name: name.to_lowercase(),
                    prefix,
                },
                in_query => in_query,
            });
            self.differ(site, Change::ApiKeyMoved, before, after);
            let [before, after] = [old, new].map(|contract| {
                format!(
                    "text at {}, code at {}",
                    contract.error_body.text, contract.error_body.code
                )
            });
            self.differ(site, Change::ErrorBodyChanged, before, after);
        }
        self.wording(
            site,
            [
                [Some(&old.name), Some(&new.name)],
                [Some(&old.doc), Some(&new.doc)],
            ],
        );
    }

    fn limits(&mut self, parent: &Site) {
        let [old, new] =
            [self.old, self.new].map(|contract| Vec::from_iter(contract.limits.values()));
        let rust = [&old, &new].map(|limits| naming::constant_names(names(limits)));
        self.rust_names(parent, [&old, &new], rust);
        for (site, pair) in parent.children([old, new]) {
            match pair {
                Pair::Added(new) => _ = self.found(&site, Change::LimitAdded).after(new.value),
                Pair::Removed(old) => _ = self.found(&site, Change::LimitRemoved).before(old.value),
                Pair::Kept(old, new) => {
                    self.differ(&site, Change::LimitChanged, old.value, new.value);
                    self.wording(&site, [[Some(&old.doc), Some(&new.doc)]]);
                }
            }
        }
    }

    /// A subject can have several remarks, in any order.
    fn remarks(&mut self, parent: &Site) {
        let mut subjects: BTreeMap<_, [BTreeMap<String, &Place>; 2]> = BTreeMap::new();
        for (side, contract) in [self.old, self.new].into_iter().enumerate() {
            for Remark {
                subject,
                text,
                place,
            } in &contract.remarks
            {
                subjects.entry(subject).or_default()[side].insert(collapse_whitespace(text), place);
            }
        }
        for (subject, [old, new]) in subjects {
            let [old, new] = [(&old, &new), (&new, &old)].map(|(own, other)| {
                let changed = own.iter().filter(|(text, _)| !other.contains_key(*text));
                let (texts, places): (Vec<_>, Vec<&Place>) =
                    changed.map(|(text, place)| (text.as_str(), place)).unzip();
                places
                    .first()
                    .map(|place| (texts.join("; "), *place))
                    .unzip()
            });
            if old.0 != new.0 {
                let site = parent.named(subject).at(old.1, new.1);
                self.found(&site, Change::ProseChanged).values(old.0, new.0);
            }
        }
    }
}

impl Difference {
    fn before(&mut self, value: impl Display) -> &mut Self {
        self.before = Some(value.to_string());
        self
    }

    fn after(&mut self, value: impl Display) -> &mut Self {
        self.after = Some(value.to_string());
        self
    }

    fn values(&mut self, before: Option<impl Display>, after: Option<impl Display>) -> &mut Self {
        self.before = before.map(|value| value.to_string());
        self.after = after.map(|value| value.to_string());
        self
    }
}

impl Site {
    fn named(&self, subject: impl Into<String>) -> Self {
        Self {
            subject: subject.into(),
            ..self.clone()
        }
    }

    fn at(&self, old: Option<&Place>, new: Option<&Place>) -> Self {
        Self {
            old: old.cloned(),
            new: new.cloned(),
            ..self.clone()
        }
    }

    fn child<T: Item>(&self, pair: &Pair<'_, T>) -> Self {
        let [old, new] = pair.sides().map(|item| item.map(T::place));
        let dot = if self.subject.is_empty() { "" } else { "." };
        let subject = format!("{}{dot}{}", self.subject, pair.latest().name());
        Self {
            subject,
            ..self.at(old, new)
        }
    }

    /// Pairs up two lists by name.
    fn children<'t, T: Item + 't>(
        &self,
        sides: [impl IntoIterator<Item = &'t T>; 2],
    ) -> Vec<(Self, Pair<'t, T>)> {
        let [old, new] = sides.map(Vec::from_iter);
        let before: HashMap<_, _> = old.iter().map(|item| (item.name(), *item)).collect();
        let after: HashSet<_> = names(&new).collect();
        let removed = old.iter().filter(|item| !after.contains(item.name()));
        let present = new.iter().map(|item| match before.get(item.name()) {
            Some(was) => Pair::Kept(*was, *item),
            None => Pair::Added(*item),
        });
        let pairs = removed.map(|item| Pair::Removed(*item)).chain(present);
        pairs.map(|pair| (self.child(&pair), pair)).collect()
    }
}

enum Pair<'a, T> {
    Removed(&'a T),
    Added(&'a T),
    Kept(&'a T, &'a T),
}

impl<'a, T> Pair<'a, T> {
    fn sides(&self) -> [Option<&'a T>; 2] {
        match *self {
            Self::Removed(old) => [Some(old), None],
            Self::Added(new) => [None, Some(new)],
            Self::Kept(old, new) => [Some(old), Some(new)],
        }
    }

    fn latest(&self) -> &'a T {
        let (Self::Removed(item) | Self::Added(item) | Self::Kept(_, item)) = *self;
        item
    }
}

/// Something that differs from its siblings in its name.
trait Item {
    fn name(&self) -> &str;
    fn place(&self) -> &Place;
}

macro_rules! items {
    ($($item:ident.$name:ident),*) => {$(
        impl Item for $item {
            fn name(&self) -> &str {
                &self.$name
            }
            fn place(&self) -> &Place {
                &self.place
            }
        }
    )*};
}
items!(
    EnumValue.name,
    ErrorDef.name,
    Field.name,
    Limit.name,
    Located.text,
    Operation.id,
    TypeDef.name,
    Variant.name
);

fn names<'a, T: Item>(items: &[&'a T]) -> impl Iterator<Item = &'a str> {
    items.iter().map(|item| item.name())
}

/// The names that both lists have, in the order of each, if those orders differ.
fn reordered<'a>(old: &[&'a str], new: &[&'a str]) -> Option<[Vec<&'a str>; 2]> {
    let shared = |own: &[&'a str], other: &[&'a str]| {
        let other: HashSet<_> = other.iter().collect();
        Vec::from_iter(own.iter().copied().filter(|name| other.contains(name)))
    };
    Some([shared(old, new), shared(new, old)]).filter(|[old, new]| old != new)
}

/// Text without its layout.
fn collapse_whitespace(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
