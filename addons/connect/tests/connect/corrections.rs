//! A line is refused after later ones have reached a state and a Feed, and its file is then edited.

use futures_util::{StreamExt, stream};
use whitewater_client::{BoxError, Result};
use whitewater_connect::{FeedSink, FileSource, KeyedState, Summary};

use crate::fixture::*;

struct Import {
    shop: Shop,
    scratch: Scratch,
    has_checkpoint: bool,
}

impl Import {
    async fn new(has_checkpoint: bool) -> Self {
        Self {
            shop: Shop::start().await,
            scratch: Scratch::new(),
            has_checkpoint,
        }
    }

    async fn counts(&self) -> KeyedState<String, u32> {
        let counts = KeyedState::open(&self.shop.client, "shop.counts");
        counts.await.unwrap()
    }

    /// Counts and stores each word as a line, before another branch refuses those with a `!`.
    async fn run(&self, words: &str) -> Result<Summary> {
        self.scratch.write_lines(words.split(' '));
        let source = match self.has_checkpoint {
            true => self.scratch.text(),
            false => FileSource::lines([self.scratch.path("in")]),
        };
        let pipeline = pipeline();
        let (stored, checked) = (pipeline.source(source).key_by(|line| line.value.clone()))
            .map_with_state(&self.counts().await, |count, line| {
                *count += 1;
                Ok::<_, BoxError>(line.value.clone())
            })
            .tee();
        stored.sink(FeedSink::new(&self.shop.feed("shop.lines").await));
        let late = checked.through(|all| all.chunks(100).flat_map(stream::iter));
        late.try_map(|line| {
            if line.contains('!') {
                Err("bad")
            } else {
                Ok(line)
            }
        })
        .discard();
        run(pipeline).await
    }

    /// The Feed and the state must both have had these words, beside the bad ones.
    async fn assert_has(&self, words: &str) {
        let expected = sorted(words.split(' '));
        let mut stored = sorted(self.shop.payloads("shop.lines"));
        stored.retain(|line| !line.contains('!'));
        assert_eq!(stored, expected);
        let counts = self.counts().await;
        for same in expected.chunk_by(PartialEq::eq) {
            let count = counts.get(&same[0].to_owned()).await.unwrap();
            assert_eq!(count, Some(same.len() as u32), "{}", same[0]);
        }
    }
}

#[tokio::test]
async fn lines_after_a_corrected_one_count_once() {
    for has_checkpoint in [true, false] {
        // Changed, removed, made into two, at the very start, and one at a time.
        for versions in [
            &["a ! b b c", "a x b b c"][..],
            &["a ! b b c", "a b b c"],
            &["a ! b b c", "a b x b b c"],
            &["! a b", "x a b"],
            &["a ! b !! b c", "a ! b !! b c", "a b !! b c", "a b y b c"],
        ] {
            let import = Import::new(has_checkpoint).await;
            let (corrected, faulty) = versions.split_last().unwrap();
            for words in faulty {
                import.run(words).await.unwrap_err();
            }
            for words in [corrected, &*format!("{corrected} b")] {
                import.run(words).await.unwrap();
                import.assert_has(words).await;
            }
            if has_checkpoint {
                assert_eq!(import.scratch.names(), ["checkpoint", "in"]);
            }
        }
    }
}

#[tokio::test]
async fn a_file_that_is_rewritten_after_a_bad_line_loses_nothing() {
    for has_checkpoint in [true, false] {
        // Before the bad line, in most lines after it, and once the correction has been read.
        for versions in [
            &["a ! b c", "z x b c"][..],
            &["! a b c", "x y b z"],
            &["! a b", "x", "y a b"],
        ] {
            let import = Import::new(has_checkpoint).await;
            import.run(versions[0]).await.unwrap_err();
            for words in &versions[1..] {
                import.run(words).await.unwrap();
            }
            import
                .assert_has(&versions.join(" ").replace("! ", ""))
                .await;
        }

        let import = Import::new(has_checkpoint).await;
        import.run("! a b").await.unwrap_err();
        import.run("x a b").await.unwrap();
        import.run("y a b").await.unwrap();
        import.assert_has("x a b y a b").await;
    }
}

#[tokio::test]
async fn a_line_that_cannot_be_decoded_leaves_no_note() {
    let scratch = Scratch::with_lines(["1", "x", "3"]);
    let source = FileSource::<u32>::json_lines([scratch.path("in")]);
    drain(source).await.unwrap_err();
    assert_eq!(scratch.names(), ["in"]);
}
