/// How a key codec's bytes sort, beside the keys themselves. See
/// [`Codec::key_order`](super::Codec::key_order).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyOrder {
    /// The bytes sort as the values do.
    Bytes,
    /// The bytes are an integer in decimal.
    Decimal,
    /// The bytes are a composite key, whose parts sort like this.
    Tuple(Vec<KeyOrder>),
}
