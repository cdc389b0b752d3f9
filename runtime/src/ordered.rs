//! A time as part of a key whose bytes sort as its values do.

use std::io::{BufRead, Write};

use storekey::{Decode, DecodeError, Encode, EncodeError, Reader, Writer};

use crate::Timestamp;

impl Encode for Timestamp {
    fn encode<W: Write>(&self, writer: &mut Writer<W>) -> Result<(), EncodeError> {
        writer.write_i64(self.as_nanos())
    }
}

impl Decode for Timestamp {
    fn decode<R: BufRead>(reader: &mut Reader<R>) -> Result<Self, DecodeError> {
        reader.read_i64().map(Self::from_nanos)
    }
}
