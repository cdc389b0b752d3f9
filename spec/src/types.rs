//! Type expressions, such as `map<string, list<Record>>`.

use std::fmt;
use std::str::FromStr;

/// The deepest nesting of lists and maps in one expression, and the longest chain of aliases.
pub const MAX_TYPE_DEPTH: usize = 8;

/// Declares an enum whose variants are words of the contract format.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$about])* $variant,)* }

        impl $name {
            /// Every word, with its meaning.
            pub const WORDS: &[(&str, Self)] = &[$(($word, Self::$variant),)*];

            /// The word for it in a contract.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }

            /// What `word` means, if anything.
            pub fn from_word(word: &str) -> Option<Self> {
                Self::WORDS.iter().find(|(known, _)| *known == word).map(|(_, value)| *value)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
pub(crate) use words;

words! {
    /// A type that the format itself defines.
    Scalar {
        /// UTF-8 text.
        String = "string",
        /// True or false.
        Bool = "bool",
        /// An unsigned 8-bit integer.
        U8 = "u8",
        /// An unsigned 16-bit integer.
        U16 = "u16",
        /// An unsigned 32-bit integer.
        U32 = "u32",
        /// An unsigned 64-bit integer.
        U64 = "u64",
        /// A signed 32-bit integer.
        I32 = "i32",
        /// A signed 64-bit integer.
        I64 = "i64",
        /// A 32-bit floating-point number.
        F32 = "f32",
        /// A 64-bit floating-point number.
        F64 = "f64",
        /// A UUID as a hyphenated string.
        Uuid = "uuid",
        /// Unix nanoseconds as a decimal string.
        NanosString = "nanos_string",
        /// Unix nanoseconds as a number.
        NanosNumber = "nanos_number",
        /// A date and time with its offset, as an RFC 3339 string.
        Rfc3339 = "rfc3339",
        /// Bytes as a base64 string.
        Base64 = "base64",
        /// Bytes as an array of numbers.
        ByteArray = "byte_array",
        /// An opaque position.
        Cursor = "cursor",
        /// A dotted, lower-case name.
        Name = "name",
        /// Any JSON.
        Json = "json",
        /// No content. Only a whole response can be this.
        Empty = "empty",
    }
}

impl Scalar {
    /// The least and the greatest value, if this is an integer.
    pub fn integer_range(self) -> Option<(i128, i128)> {
        Some(match self {
            Self::U8 => (0, u8::MAX.into()),
            Self::U16 => (0, u16::MAX.into()),
            Self::U32 => (0, u32::MAX.into()),
            Self::U64 => (0, u64::MAX.into()),
            Self::I32 => (i32::MIN.into(), i32::MAX.into()),
            Self::I64 => (i64::MIN.into(), i64::MAX.into()),
            _ => return None,
        })
    }

    /// Whether this is an integer or a floating-point number.
    pub fn is_number(self) -> bool {
        self.is_float() || self.integer_range().is_some()
    }

    /// Whether this is a floating-point number.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Whether a contract may define a type of this name, which then takes its place. The first
    /// release of the format did not reserve these.
    pub(crate) fn may_be_redefined(self) -> bool {
        matches!(self, Self::I32 | Self::F32 | Self::Rfc3339 | Self::Empty)
    }
}

/// A type expression.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// A type of the format.
    Scalar(Scalar),
    /// An array.
    List(Box<Type>),
    /// An object with any keys of a string, UUID or name type.
    Map(Scalar, Box<Type>),
    /// One of the contract's types.
    Named(String),
}

impl Type {
    /// Opaque JSON.
    pub const JSON: Self = Self::Scalar(Scalar::Json);

    /// The reply that has no content.
    pub const EMPTY: Self = Self::Scalar(Scalar::Empty);

    pub(crate) fn innermost_mut(&mut self) -> &mut Type {
        match self {
            Self::List(item) | Self::Map(_, item) => item.innermost_mut(),
            _ => self,
        }
    }

    /// The type inside all its lists and maps, and how many of those there are.
    pub fn innermost(&self) -> (&Type, usize) {
        match self {
            Self::List(item) | Self::Map(_, item) => {
                let (inner, depth) = item.innermost();
                (inner, depth + 1)
            }
            _ => (self, 0),
        }
    }

    /// The name of the contract's type that it mentions, inside lists and maps too.
    pub fn mentions(&self) -> Option<&str> {
        match self.innermost().0 {
            Self::Named(name) => Some(name),
            _ => None,
        }
    }

    fn parse(text: &str, depth: usize) -> Result<Self, String> {
        let text = text.trim();
        let Some((outer, arguments)) = text.split_once('<') else {
            if text.is_empty() || text.contains(['>', ',']) {
                return Err(format!("expected one type, and found {text:?}"));
            }
            return Ok(Scalar::from_word(text).map_or(Self::Named(text.into()), Self::Scalar));
        };
        if depth == MAX_TYPE_DEPTH {
            return Err(format!(
                "it nests more than {MAX_TYPE_DEPTH} lists and maps"
            ));
        }
        let arguments = arguments.strip_suffix('>').ok_or("a `>` is missing")?;
        let inner = |text| Self::parse(text, depth + 1).map(Box::new);
        match (outer.trim(), arguments.split_once(',')) {
            ("list", _) => Ok(Self::List(inner(arguments)?)),
            ("map", Some((key, value))) => match Scalar::from_word(key.trim()) {
                Some(key @ (Scalar::String | Scalar::Uuid | Scalar::Name)) => {
                    Ok(Self::Map(key, inner(value)?))
                }
                _ => Err("a map's key is `string`, `uuid` or `name`".into()),
            },
            ("map", None) => Err("a map has a key type and a value type".into()),
            _ => Err("only `list` and `map` take arguments".into()),
        }
    }
}

/// The error says why the text is not a type expression.
impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, 0)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => write!(f, "{scalar}"),
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Map(key, value) => write!(f, "map<{key}, {value}>"),
            Self::Named(name) => f.write_str(name),
        }
    }
}
