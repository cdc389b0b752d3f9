//! Reads the reply to a batch without parsing the same text a thousand times.
//!
//! Each result repeats the server's advice, and differs from the first only in its id and cursor.
//! So serde reads the first, and a later one that equals it outside those two strings is a copy
//! with these replaced. All else goes to serde too, so the outcome is always the one serde gives.

use std::ops::Range;

use uuid::Uuid;

use crate::client::Reply;
use crate::wire::{WriterAppendBatchResponse, WriterAppendResponse};
use crate::{Cursor, Result};

pub(crate) fn decode(reply: &Reply) -> Result<WriterAppendBatchResponse> {
    by_likeness(reply.text()?).map_or_else(|| reply.json(), Ok)
}

fn by_likeness(text: &str) -> Option<WriterAppendBatchResponse> {
    let start = text.find('[')? + 1;
    let (first, mut rest) = parse_result(&text[start..])?;
    let head = &text[..text.len() - rest.len()];
    let pattern = Pattern::of(&head[start..], &first).filter(|_| rest.starts_with(','))?;

    let mut results = Vec::with_capacity(text.len() / pattern.length);
    results.push(first.clone());
    while let Some(next) = rest.strip_prefix(',') {
        let mut result = first.clone();
        match pattern.read(next) {
            Some(read) => (result.message_id, result.cursor, rest) = read,
            None => (result, rest) = parse_result(next)?,
        }
        results.push(result);
    }

    // Only if there is no other list is this one sure to be the results.
    if rest.contains('[') {
        return None;
    }
    let mut reply: WriterAppendBatchResponse = serde_json::from_str(&[head, rest].concat()).ok()?;
    reply.results = results;
    Some(reply)
}

/// The result that `text` begins with, and what follows it.
fn parse_result(text: &str) -> Option<(WriterAppendResponse, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    Some((values.next()?.ok()?, text.get(values.byte_offset()..)?))
}

/// The text of one result, with a gap for its id and one for its cursor.
struct Pattern<'a> {
    length: usize,
    id: Range<usize>,
    cursor: Range<usize>,
    /// What lies around the gaps, and where each piece begins.
    fixed: [(usize, &'a [u8]); 3],
}

impl<'a> Pattern<'a> {
    fn of(text: &'a str, result: &WriterAppendResponse) -> Option<Self> {
        let place = |value: &str| {
            let quoted = format!("\"{value}\"");
            let at = text
                .find(&quoted)
                .filter(|at| text.rfind(&quoted) == Some(*at))?;
            Some(at + 1..at + 1 + value.len())
        };
        let id = place(&result.message_id.to_string())?;
        let cursor = place(result.cursor.as_str())?;
        let (early, late) = if id.start < cursor.start {
            (&id, &cursor)
        } else {
            (&cursor, &id)
        };
        let piece = |range: Range<usize>| Some((range.start, text.as_bytes().get(range)?));
        let fixed = [
            piece(0..early.start)?,
            piece(early.end..late.start)?,
            piece(late.end..text.len())?,
        ];
        // With an escape in it, the text that was found need not be the field's.
        (!text.contains('\\')).then_some(Self {
            length: text.len(),
            id,
            cursor,
            fixed,
        })
    }

    /// The id and the cursor of the result that `text` begins with, and what follows it.
    fn read<'t>(&self, text: &'t str) -> Option<(Uuid, Cursor, &'t str)> {
        let (result, rest) = text.split_at_checked(self.length)?;
        let is_there = |(at, piece): &(usize, &[u8])| result.as_bytes()[*at..].starts_with(piece);
        let cursor = result.get(self.cursor.clone())?;
        // No early exit, so that this is vectorised.
        let is_plain = cursor.bytes().fold(true, |all, byte| {
            all & (byte >= b' ') & (byte != b'"') & (byte != b'\\')
        });
        if !is_plain || !self.fixed.iter().all(is_there) {
            return None;
        }
        let id = Uuid::try_parse(result.get(self.id.clone())?).ok()?;
        Some((id, Cursor::new(cursor), rest))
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
            assert_eq!(
                by_likeness(&text),
                Some(serde_json::from_str(&text).unwrap())
            );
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
                "", "\"", "\\", "\n", " ", ",", "]", "[{", "a", "0", "é", "\\n",
            ];
            text.replace_range(at..end.min(text.len()), random.choice(put).unwrap());
            if let Some(ours) = by_likeness(&text) {
                assert_eq!(Some(ours), serde_json::from_str(&text).ok(), "{text}");
                read += 1;
            }
        }
        assert!(read > 100, "only {read} altered replies were read");
    }

    #[test]
    fn another_list_is_not_taken_for_the_results() {
        let mut random = fastrand::Rng::with_seed(3);
        let other = reply(&mut random);
        let text = format!(r#"{{"earlier":{other},{}"#, &reply(&mut random)[1..]);
        assert_eq!(by_likeness(&text), None);
    }
}
