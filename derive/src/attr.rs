//! Reads `#[ww(...)]` attributes.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Ident, LitStr, Path, Token, WherePredicate};

use crate::errors::Errors;

const ON_TYPE: [&str; 6] = [
    "format",
    "transparent",
    "with",
    "bound",
    "custom_value",
    "crate",
];
const ON_FIELD: [&str; 7] = [
    "key",
    "event_time",
    "metadata",
    "index",
    "unique",
    "flatten",
    "ignore_marks",
];
const ON_VARIANT: [&str; 2] = ["flatten", "ignore_marks"];

#[derive(Default)]
pub struct TypeAttrs {
    /// With the word that chose it.
    pub format: Option<(Ident, Format)>,
    pub bounds: Vec<WherePredicate>,
    pub custom_value: Option<Ident>,
    pub krate: Option<Path>,
}

pub enum Format {
    Json,
    MessagePack,
    Protobuf,
    Ordered,
    Transparent,
    With(Box<Expr>),
}

#[derive(Default)]
pub struct FieldAttrs {
    pub key: Option<Ident>,
    pub event_time: Option<EventTime>,
    pub metadata: Option<Named>,
    pub named_key: Option<Named>,
    pub flatten: Option<Ident>,
    pub ignore_marks: Option<Ident>,
}

pub struct EventTime {
    pub word: Ident,
    pub nanos_per_unit: Option<i128>,
}

/// `metadata`, `index` or `unique`, with the name that was given or implied.
pub struct Named {
    pub word: Ident,
    pub name: LitStr,
}

impl Named {
    pub fn is_unique(&self) -> bool {
        self.word == "unique"
    }
}

/// `word` or `word = value`.
struct Entry {
    word: Ident,
    value: Option<Expr>,
}

impl Entry {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let word = input.call(Ident::parse_any)?;
        let value = match input.parse::<Option<Token![=]>>()? {
            Some(_) => Some(input.parse()?),
            None => None,
        };
        if !input.is_empty() && !input.peek(Token![,]) {
            return Err(input.error("expected `,` or `= value`"));
        }
        Ok(Self { word, value })
    }

    fn error(&self, message: &str) -> syn::Error {
        syn::Error::new_spanned(&self.word, format!("`{}` {message}", self.word))
    }

    fn no_value(&self) -> syn::Result<()> {
        match &self.value {
            Some(value) => {
                let message = format!("`{}` takes no value", self.word);
                Err(syn::Error::new_spanned(value, message))
            }
            None => Ok(()),
        }
    }

    fn text(&self) -> syn::Result<Option<LitStr>> {
        let tokens = self.value.as_ref().map(Expr::to_token_stream);
        tokens.map(syn::parse2).transpose()
    }

    fn value(&self, example: &str) -> syn::Result<TokenStream> {
        let missing = || self.error(&format!("needs a value, as in `{} = {example}`", self.word));
        self.value
            .as_ref()
            .map(Expr::to_token_stream)
            .ok_or_else(missing)
    }

    /// Rust code, bare or in quotes as serde has it.
    fn code<T: Parse>(&self, example: &str) -> syn::Result<T> {
        let tokens = self.value(example)?;
        match syn::parse2::<LitStr>(tokens.clone()) {
            Ok(quoted) => quoted.parse(),
            Err(_) => syn::parse2(tokens),
        }
    }

    fn misplaced(&self, allowed: &[&str]) -> syn::Error {
        let word = self.word.to_string();
        if ON_TYPE.contains(&&*word) {
            self.error("belongs on the struct or enum itself")
        } else if ON_FIELD.contains(&&*word) {
            self.error("belongs on a field")
        } else {
            let allowed = allowed.join("`, `");
            self.error(&format!(
                "is not a `ww` attribute; expected one of `{allowed}`"
            ))
        }
    }
}

/// Passes each entry to `read`. A bad entry does not hide those after it.
fn each_entry(
    attrs: &[Attribute],
    errors: &mut Errors,
    mut read: impl FnMut(Entry) -> syn::Result<()>,
) {
    for attr in attrs.iter().filter(|attr| attr.path().is_ident("ww")) {
        let parser = |input: ParseStream| {
            while !input.is_empty() {
                errors.ok(Entry::parse(input).and_then(&mut read));
                while !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                    input.parse::<TokenTree>()?;
                }
            }
            Ok(())
        };
        let list = attr.meta.require_list();
        let parsed = list.and_then(|list| parser.parse2(list.tokens.clone()));
        errors.ok(parsed);
    }
}

/// Refuses `entry` if `earlier` has already filled its place.
fn refuse_repeat(entry: &Entry, earlier: Option<&Ident>) -> syn::Result<()> {
    match earlier {
        None => Ok(()),
        Some(earlier) if *earlier == entry.word => Err(entry.error("is given twice")),
        Some(earlier) => Err(entry.error(&format!("cannot be combined with `{earlier}`"))),
    }
}

impl TypeAttrs {
    pub fn read(attrs: &[Attribute], errors: &mut Errors) -> Self {
        let mut found = Self::default();
        each_entry(attrs, errors, |entry| {
            match &*entry.word.to_string() {
                "format" | "transparent" | "with" => {
                    refuse_repeat(&entry, found.format.as_ref().map(|(word, _)| word))?;
                    found.format = Some(format(entry)?);
                }
                "bound" => {
                    let text: LitStr = syn::parse2(entry.value("\"T: Trait\"")?)?;
                    let parser = Punctuated::<WherePredicate, Token![,]>::parse_terminated;
                    found.bounds.extend(text.parse_with(parser)?);
                }
                "custom_value" => {
                    refuse_repeat(&entry, found.custom_value.as_ref())?;
                    entry.no_value()?;
                    found.custom_value = Some(entry.word);
                }
                "crate" => {
                    refuse_repeat(&entry, found.krate.as_ref().map(|_| &entry.word))?;
                    found.krate = Some(entry.code("my_sdk")?);
                }
                _ => return Err(entry.misplaced(&ON_TYPE)),
            }
            Ok(())
        });
        found
    }
}

fn format(entry: Entry) -> syn::Result<(Ident, Format)> {
    let format = if entry.word == "with" {
        Format::With(entry.code("MyCodec")?)
    } else if entry.word == "transparent" {
        entry.no_value()?;
        Format::Transparent
    } else {
        let name: LitStr = syn::parse2(entry.value("\"json\"")?)?;
        match &*name.value() {
            "json" => Format::Json,
            "msgpack" => Format::MessagePack,
            "protobuf" => Format::Protobuf,
            "ordered" => Format::Ordered,
            _ => {
                let message = r#"unknown format; expected "json", "msgpack", "protobuf" or "ordered", or use `with = MyCodec`"#;
                return Err(syn::Error::new_spanned(name, message));
            }
        }
    };
    Ok((entry.word, format))
}

/// Applies a variant's attributes to its `content`, if it has exactly one field.
pub fn read_variant(
    attrs: &[Attribute],
    mut content: Option<&mut FieldAttrs>,
    errors: &mut Errors,
) {
    each_entry(attrs, errors, |entry| match &mut content {
        _ if !ON_VARIANT.iter().any(|word| entry.word == word) => Err(entry.misplaced(&ON_VARIANT)),
        Some(content) => content.choose(entry),
        None => {
            Err(entry.error("on a variant needs it to have exactly one field; put it on a field"))
        }
    });
}

impl FieldAttrs {
    /// Whether the field declares anything.
    pub fn has_marks(&self) -> bool {
        self.key.is_some() || self.flatten.is_some() || self.value_mark().is_some()
    }

    /// The word of a mark, other than `key`, that takes the field's value.
    pub fn value_mark(&self) -> Option<&Ident> {
        let named = self.metadata.as_ref().or(self.named_key.as_ref());
        let time = self.event_time.as_ref().map(|time| &time.word);
        time.or(named.map(|named| &named.word))
    }

    /// Reads `flatten` or `ignore_marks`.
    fn choose(&mut self, entry: Entry) -> syn::Result<()> {
        refuse_repeat(&entry, self.flatten.as_ref().or(self.ignore_marks.as_ref()))?;
        let slot = match entry.word == "flatten" {
            true => &mut self.flatten,
            false => &mut self.ignore_marks,
        };
        *slot = Some(entry.word.clone());
        entry.no_value()
    }

    pub fn read(field: &syn::Field, errors: &mut Errors) -> Self {
        let mut found = Self::default();
        each_entry(&field.attrs, errors, |entry| {
            match &*entry.word.to_string() {
                "key" => {
                    refuse_repeat(&entry, found.key.as_ref())?;
                    // Kept even with a stray value, so that the stub is still `Keyed`.
                    found.key = Some(entry.word.clone());
                    entry.no_value()?;
                }
                "event_time" => {
                    refuse_repeat(&entry, found.event_time.as_ref().map(|time| &time.word))?;
                    found.event_time = Some(EventTime {
                        nanos_per_unit: entry.text()?.map(nanos_per_unit).transpose()?,
                        word: entry.word,
                    });
                }
                "flatten" | "ignore_marks" => found.choose(entry)?,
                "metadata" => set_named(&mut found.metadata, entry, field)?,
                "index" | "unique" => set_named(&mut found.named_key, entry, field)?,
                _ => return Err(entry.misplaced(&ON_FIELD)),
            }
            Ok(())
        });
        found
    }
}

fn nanos_per_unit(unit: LitStr) -> syn::Result<i128> {
    match &*unit.value() {
        "seconds" => Ok(1_000_000_000),
        "millis" => Ok(1_000_000),
        "micros" => Ok(1_000),
        "nanos" => Ok(1),
        _ => Err(syn::Error::new_spanned(
            unit,
            r#"unknown unit; expected "seconds", "millis", "micros" or "nanos""#,
        )),
    }
}

fn set_named(slot: &mut Option<Named>, entry: Entry, field: &syn::Field) -> syn::Result<()> {
    refuse_repeat(&entry, slot.as_ref().map(|named| &named.word))?;
    let name = match (entry.text()?, &field.ident) {
        (Some(name), _) => name,
        (None, Some(ident)) => LitStr::new(&ident.unraw().to_string(), ident.span()),
        (None, None) => {
            let hint = format!(
                "needs a name on a tuple field, as in `{} = \"name\"`",
                entry.word
            );
            return Err(entry.error(&hint));
        }
    };
    let word = entry.word;
    *slot = Some(Named { word, name });
    Ok(())
}
