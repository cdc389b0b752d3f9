//! A named load, whose lines have the same request ids and event time in every run.

use whitewater_client::{Timestamp, Uuid, wire};

pub struct Load {
    writer_id: Uuid,
    /// When the load first ran. With another event time, the server would take a repeat for a conflict.
    pub began: Timestamp,
}

impl Load {
    /// Each load has a Writer of its own, which gives it both.
    pub fn of(writer: &wire::WriterResource) -> Self {
        Self {
            writer_id: writer.writer_id,
            began: writer.created_at_ns.into(),
        }
    }

    /// Format 1: the UUID v5, in the namespace of the Writer's id, of the line's number among all
    /// records of the run (u64, big-endian), the key's length (likewise), the key and the payload.
    pub fn request_id(&self, number: u64, key: &[u8], payload: &[u8]) -> Uuid {
        let length = (key.len() as u64).to_be_bytes();
        Uuid::new_v5(
            &self.writer_id,
            &[&number.to_be_bytes(), &length, key, payload].concat(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_their_golden_value() {
        let load = Load {
            writer_id: Uuid::from_u128(1),
            began: Timestamp::default(),
        };
        assert_eq!(
            load.request_id(2, b"k", b"v").to_string(),
            "8b5b1abe-76f8-5ce4-933e-26f77b02cba4"
        );
    }
}
