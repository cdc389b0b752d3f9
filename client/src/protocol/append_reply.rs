//! Reads the reply to a batch without parsing the same text a thousand times.
//!
//! Each result repeats the server's advice, and differs from the first only in its id and cursor.
//! So serde reads the first, and a later one that has the same shape is only checked against it.
//! All else goes to serde too, so the outcome is always the one serde gives.

use std::ops::Range;

use uuid::Uuid;
use uuid::fmt::Hyphenated;

use crate::runtime::raw::Reply;
use crate::wire::{WriterAppendBatchResponse, WriterAppendResponse, WriterServerFeedback};
use crate::{Cursor, Result};

/// The reply to a batch.
#[derive(Debug, PartialEq)]
pub(crate) struct Stored {
    pub results: Results,
    pub feedback: WriterServerFeedback,
}

impl From<WriterAppendBatchResponse> for Stored {
    fn from(reply: WriterAppendBatchResponse) -> Self {
        let mut results = Results::default();
        reply.results.iter().for_each(|result| results.push(result));
        Self {
            results,
            feedback: reply.feedback,
        }
    }
}

/// Each record's id and cursor, checked but left as text, since most callers never ask for them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Results {
    text: Vec<u8>,
    /// Where each record's text lies, and whether it was a duplicate.
    places: Vec<(Range<usize>, bool)>,
}

impl Results {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn message_id(&self, index: usize) -> Option<Uuid> {
        Uuid::try_parse_ascii(self.id_and_cursor(index)?.0).ok()
    }

    pub fn cursor(&self, index: usize) -> Option<Cursor> {
        let text = str::from_utf8(self.id_and_cursor(index)?.1).ok()?;
        Some(Cursor::new(text))
    }

    pub fn is_duplicate(&self, index: usize) -> Option<bool> {
        Some(self.places.get(index)?.1)
    }

    fn id_and_cursor(&self, index: usize) -> Option<(&[u8], &[u8])> {
        self.text[self.places.get(index)?.0.clone()].split_at_checked(Hyphenated::LENGTH)
    }

    fn push(&mut self, result: &WriterAppendResponse) {
        let mut id = [0; Hyphenated::LENGTH];
        result.message_id.hyphenated().encode_lower(&mut id);
        self.push_text(&id, result.cursor.as_str().as_bytes(), result.deduplicated);
    }

    #[inline]
    fn push_text(&mut self, id: &[u8; Hyphenated::LENGTH], cursor: &[u8], is_duplicate: bool) {
        let start = self.text.len();
        self.text.extend_from_slice(id);
        self.text.extend_from_slice(cursor);
        self.places.push((start..self.text.len(), is_duplicate));
    }
}

pub(crate) fn decode(reply: &Reply) -> Result<Stored> {
    let by_serde = || reply.json::<WriterAppendBatchResponse>().map(Stored::from);
    by_template(&reply.body).map_or_else(|| Ok(by_serde()?), Ok)
}

fn by_template(body: &[u8]) -> Option<Stored> {
    let start = body.iter().position(|byte| *byte == b'[')? + 1;
    let (first, mut rest) = parse_result(&body[start..])?;
    let head = &body[..body.len() - rest.len()];
    rest.starts_with(b",").then_some(())?;
    let shape = Shape::of(str::from_utf8(&head[start..]).ok()?, &first)?;

    let count = body.len() / shape.length;
    let mut results = Results {
        text: Vec::with_capacity(count * (Hyphenated::LENGTH + shape.cursor.len())),
        places: Vec::with_capacity(count),
    };
    results.push(&first);
    while let Some(next) = rest.strip_prefix(b",") {
        if shape.begins(next) {
            let id = next[shape.id_at..].first_chunk()?;
            results.push_text(id, &next[shape.cursor.clone()], first.deduplicated);
            rest = &next[shape.length..];
        } else {
            let (result, after) = parse_result(next)?;
            results.push(&result);
            rest = after;
        }
    }

    // Only if there is no other list is this one sure to be the results.
    if rest.contains(&b'[') {
        return None;
    }
    let others: WriterAppendBatchResponse = serde_json::from_slice(&[head, rest].concat()).ok()?;
    // A space after a result ends the loop early, and leaves more than the first here.
    (others.results.len() == 1).then_some(Stored {
        results,
        feedback: others.feedback,
    })
}

/// The result that `text` begins with, and what follows it.
fn parse_result(text: &[u8]) -> Option<(WriterAppendResponse, &[u8])> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    Some((values.next()?.ok()?, text.get(values.byte_offset()..)?))
}

/// Texts are compared in whole blocks of this size, which leaves vector instructions no remainder.
const BLOCK: usize = 32;

/// The text of one result, with any id and any plain cursor of the same length.
struct Shape {
    length: usize,
    id_at: usize,
    cursor: Range<usize>,
    /// Each byte must lie in one of two ranges.
    allowed: [Ranges; 2],
}

/// A range of values for each byte of a text.
#[derive(Clone)]
struct Ranges {
    lowest: Vec<u8>,
    width: Vec<u8>,
}

impl Ranges {
    /// How far each byte lies outside its range.
    fn misses(&self, text: &[u8]) -> impl Iterator<Item = u8> {
        let ranges = self.lowest.iter().zip(&self.width);
        (text.iter().zip(ranges))
            .map(|(byte, (lowest, width))| byte.wrapping_sub(*lowest).saturating_sub(*width))
    }
}

impl Shape {
    fn of(text: &str, result: &WriterAppendResponse) -> Option<Self> {
        // With an escape in it, the text that is found need not be the field's.
        if text.contains('\\') {
            return None;
        }
        let place = |value: &str| {
            let quoted = format!("\"{value}\"");
            let at = text
                .find(&quoted)
                .filter(|at| text.rfind(&quoted) == Some(*at))?;
            Some(at + 1..at + 1 + value.len())
        };
        let id = place(&result.message_id.to_string())?;
        let cursor = place(result.cursor.as_str())?;

        let padded = text.len().next_multiple_of(BLOCK);
        let anything = Ranges {
            lowest: vec![0; padded],
            width: vec![u8::MAX; padded],
        };
        let mut allowed = [anything.clone(), anything];
        for (at, byte) in text.bytes().enumerate() {
            let here = if cursor.contains(&at) {
                [b'#'..=b'[', b']'..=b'~']
            } else if id.contains(&at) && byte != b'-' {
                [b'0'..=b'9', b'a'..=b'f']
            } else {
                [byte..=byte, byte..=byte]
            };
            for (ranges, range) in allowed.iter_mut().zip(here) {
                (ranges.lowest[at], ranges.width[at]) =
                    (*range.start(), range.end() - range.start());
            }
        }
        Some(Self {
            length: text.len(),
            id_at: id.start,
            cursor,
            allowed,
        })
    }

    /// Whether `text` begins with a result of this shape.
    fn begins(&self, text: &[u8]) -> bool {
        let [one, other] = &self.allowed;
        let misses = one.misses(text).zip(other.misses(text));
        // No early exit, so that this is vectorised.
        text.len() >= self.length && misses.fold(0, |all, (a, b)| all | a.min(b)) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADVICE: &str = r#"{"recommended_batch_count":100,"recommended_batch_bytes":1048576,"pressure":0.0,"retry_after_ms":0,"max_frame_bytes":67108864,"hot_key":false}"#;

    fn reply(random: &mut fastrand::Rng) -> String {
        let cursor_comes_first = random.bool();
        let results = [(); 5].map(|()| {
            let cursor: String = (0..43).map(|_| random.alphanumeric()).collect();
            let mut fields = [
                format!(r#""message_id":"{}""#, Uuid::from_u128(random.u128(..))),
                format!(r#""cursor":"{cursor}""#),
                format!(r#""deduplicated":{}"#, random.u8(..5) == 0),
                format!(r#""durability":"majority_committed","feedback":{ADVICE}"#),
            ];
            fields.swap(0, cursor_comes_first.into());
            format!("{{{}}}", fields.join(","))
        });
        format!(
            r#"{{"results":[{}],"feedback":{ADVICE}}}"#,
            results.join(",")
        )
    }

    #[test]
    fn a_usual_reply_is_read_as_serde_reads_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let text = reply(&mut random);
            let expected: WriterAppendBatchResponse = serde_json::from_str(&text).unwrap();
            let Stored { results, feedback } = by_template(text.as_bytes()).unwrap();
            assert_eq!((results.len(), feedback), (5, expected.feedback));
            for (index, result) in expected.results.into_iter().enumerate() {
                assert_eq!(results.message_id(index), Some(result.message_id));
                assert_eq!(results.cursor(index), Some(result.cursor));
                assert_eq!(results.is_duplicate(index), Some(result.deduplicated));
            }
        }
    }

    #[test]
    fn an_altered_reply_is_read_as_serde_reads_it_or_left_to_serde() {
        let (mut random, mut read) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..5000 {
            let mut text = reply(&mut random);
            let at = random.usize(..text.len());
            let end = random
                .choice([at, at + 1, at + 1, at + 2, text.len()])
                .unwrap();
            let put = [
                "", "\"", "\\", "\n", " ", ",", "]", "[{", "a", "A", "g", "-", "0", "é", "\\n",
            ];
            text.replace_range(at..end.min(text.len()), random.choice(put).unwrap());
            if let Some(ours) = by_template(text.as_bytes()) {
                let by_serde = serde_json::from_str::<WriterAppendBatchResponse>(&text);
                assert_eq!(Some(ours), by_serde.ok().map(Stored::from), "{text}");
                read += 1;
            }
        }
        assert!(read > 100, "only {read} altered replies were read");
    }

    #[test]
    fn a_space_after_a_result_drops_none() {
        let text = reply(&mut fastrand::Rng::with_seed(4));
        for (at, _) in text.match_indices("},{") {
            let spaced = format!("{} {}", &text[..=at], &text[at + 1..]);
            let read = by_template(spaced.as_bytes()).map(|stored| stored.results.len());
            assert!(matches!(read, None | Some(5)), "{read:?} of {spaced}");
        }
    }

    #[test]
    fn another_list_is_not_taken_for_the_results() {
        let mut random = fastrand::Rng::with_seed(3);
        let other = reply(&mut random);
        let text = format!(r#"{{"earlier":{other},{}"#, &reply(&mut random)[1..]);
        assert_eq!(by_template(text.as_bytes()), None);
    }
}
