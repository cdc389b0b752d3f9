//! A line is refused after later ones have reached a state and a Feed, and its file is then edited.

use futures_util::{StreamExt, stream};
use whitewater_client::{BoxError, Result};
use whitewater_connect::{FeedSink, FileSource, Flow, KeyedState, Pipeline, Sink, Summary};

use crate::fixture::*;

fn check(line: String) -> Result<String, &'static str> {
    if line.contains('!') {
        Err("bad")
    } else {
        Ok(line)
    }
}

/// Holds all events for ever, but may refuse those with a `!` once it has seen the last.
struct Stalling {
    has_refused: bool,
    end: Log<()>,
}

impl Sink<String, String> for Stalling {
    async fn run(self, events: Flow<String, String>) -> Result<()> {
        let mut held: Vec<_> = events.collect().await;
        for bad in held.extract_if(.., |line| self.has_refused && line.value.contains('!')) {
            assert!(bad.reject("bad").is_break());
        }
        self.end.push(());
        std::future::pending().await
    }
}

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

    fn source(&self, words: &str) -> FileSource<String> {
        self.scratch.write_lines(words.split(' '));
        match self.has_checkpoint {
            true => self.scratch.text(),
            false => FileSource::lines([self.scratch.path("in")]),
        }
    }

    /// Counts and stores each word as a line, and gives the lines on another branch too.
    async fn store(&self, pipeline: &Pipeline, source: FileSource<String>) -> Flow<String, String> {
        let (stored, checked) = (pipeline.source(source).key_by(|line| line.value.clone()))
            .map_with_state(&self.counts().await, |count, line| {
                *count += 1;
                Ok::<_, BoxError>(line.value.clone())
            })
            .tee();
        stored.sink(FeedSink::new(&self.shop.feed("shop.lines").await));
        checked
    }

    /// Stores the words before the other branch refuses those with a `!`.
    async fn run(&self, words: &str) -> Result<Summary> {
        let pipeline = pipeline();
        let checked = self.store(&pipeline, self.source(words)).await;
        let late = checked.through(|all| all.chunks(100).flat_map(stream::iter));
        late.try_map(check).discard();
        run(pipeline).await
    }

    /// Stores the words, and is cut off before the other branch has finished any.
    async fn kill(&self, words: &str, has_refused: bool) {
        let (pipeline, ends) = (pipeline(), Log::new());
        let (checked, end) = (
            self.store(&pipeline, self.source(words)).await,
            ends.clone(),
        );
        checked.sink(Stalling { has_refused, end });
        let running = tokio::spawn(pipeline.run());
        let is_stored = async || {
            let stored = self.shop.payloads("shop.lines");
            let has = |word: &str| stored.iter().any(|line| line == word);
            ends.len() > 0 && stored.len() >= words.split(' ').count() && words.split(' ').all(has)
        };
        eventually("every word is stored", is_stored).await;
        running.abort();
        assert!(running.await.unwrap_err().is_cancelled());
    }

    /// Stops at `word`, as when a lookup fails for a while, and stores nothing.
    async fn refuse(&self, words: &str, word: &'static str) {
        let pipeline = pipeline();
        let lines = pipeline.source(self.source(words));
        (lines.try_map(move |line| check(line.replace(word, "!")))).discard();
        run(pipeline).await.unwrap_err();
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
async fn lines_count_once_if_the_run_that_refused_one_was_killed() {
    for has_checkpoint in [true, false] {
        let import = Import::new(has_checkpoint).await;
        import.kill("a ! b b c", true).await;
        import.run("a x y b b c").await.unwrap();
        import.assert_has("a x y b b c").await;
    }
}

#[tokio::test]
async fn lines_count_once_if_a_killed_run_got_further_than_the_one_that_refused() {
    for has_checkpoint in [true, false] {
        let import = Import::new(has_checkpoint).await;
        import.kill("a ! b b c", false).await;
        import.refuse("a ! b b c", "!").await;
        import.run("a b b c").await.unwrap();
        import.assert_has("a b b c").await;
    }
}

#[tokio::test]
async fn a_whole_window_of_lines_keeps_its_ids() {
    let scratch = Scratch::new();
    let ids = async |bad: &str| {
        // The bad line is in the second block, after a mark and blank lines.
        let lines = |count| format!("0{}\n\n", " ".repeat(1 << 20)).repeat(count);
        scratch.write(format!("\u{feff}{}{bad}\n{}", lines(3), lines(14)));
        let (pipeline, ids) = (pipeline(), Log::new());
        let seen = ids.clone();
        let numbers = pipeline.source(FileSource::<u32>::json_lines([scratch.path("in")]));
        let (zeros, others) = numbers
            .edit(move |n| seen.push(n.id()))
            .partition(|n| n.value == 0);
        zeros.discard();
        let seen = ids.clone();
        let late = others.map_async(1, move |n| {
            let seen = seen.clone();
            async move {
                while seen.len() < 15 {
                    tokio::time::sleep(MILLISECOND).await;
                }
                u8::try_from(n)
            }
        });
        late.discard();
        (run(pipeline).await.is_ok(), ids.get())
    };
    let ((has_passed, before), (has_ended, after)) = (ids("256").await, ids("1").await);
    assert_eq!((has_passed, has_ended), (false, true));
    let changed = (0..before.len()).filter(|index| before[*index] != after[*index]);
    assert_eq!(Vec::from_iter(changed), [3]);
}

#[tokio::test]
async fn a_note_does_not_grow_with_each_correction() {
    let (import, mut sizes) = (Import::new(false).await, Vec::new());
    let rest = texts(0..50).join(" ");
    for attempt in 1..=4 {
        import
            .run(&format!("a !{attempt} {rest}"))
            .await
            .unwrap_err();
        sizes.push(import.scratch.read(&import.scratch.names()[0]).len());
    }
    assert_eq!(sizes, [sizes[0]; 4]);
    import.run(&format!("a {rest}")).await.unwrap();
    import.assert_has(&format!("a {rest}")).await;
}

#[tokio::test]
async fn a_correction_that_cannot_be_decoded_can_be_corrected() {
    let import = Import::new(true).await;
    import.run("a ! b c").await.unwrap_err();
    import.scratch.write(b"a\n\xFF\nb\nc\n");
    let stopping = pipeline();
    import
        .store(&stopping, import.scratch.text())
        .await
        .discard();
    assert_mentions(&failure(stopping).await, &["/in:2"]);
    import.run("a x b c").await.unwrap();
    import.assert_has("a x b c").await;
}

#[tokio::test]
async fn a_file_that_is_rewritten_after_a_bad_line_loses_nothing() {
    for has_checkpoint in [true, false] {
        // Before the bad line, anywhere after it, and once the correction has been read.
        for versions in [
            &["a ! b c", "z x b c"][..],
            &["! a b c", "x y b z"],
            &["! a b c", "x c b a"],
            &["! a b c", "x a b z"],
            &["! a b c", "x a z b c"],
            &["! a b c", "a c"],
            &["! a b c", "x y z a b c"],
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

#[tokio::test]
async fn a_sink_that_fails_for_its_own_reasons_makes_no_line_a_bad_one() {
    for has_checkpoint in [true, false] {
        let (import, failing) = (Import::new(has_checkpoint).await, pipeline());
        let lines = import.store(&failing, import.source("a b c")).await;
        lines.sink(Losing(|_: &String| true));
        run(failing).await.unwrap_err();
        import.run("x b c").await.unwrap();
        import.assert_has("a b c x b c").await;
    }
}

#[tokio::test]
async fn a_run_that_stops_sooner_keeps_the_note_of_an_earlier_one() {
    for has_checkpoint in [true, false] {
        for (corrected, all) in [("a b c x d e", "a b c x d e"), ("a y c d e", "a b y c d e")] {
            let import = Import::new(has_checkpoint).await;
            import.kill("a b c ! d e", true).await;
            import.refuse("a b c ! d e", "b").await;
            import.run(corrected).await.unwrap();
            import.assert_has(all).await;
        }
    }
}

#[tokio::test]
async fn a_correction_outlives_a_kill_while_an_earlier_line_has_a_note() {
    for has_checkpoint in [true, false] {
        for (last, all) in [
            ("a b c x d e", "a b c x d e"),
            ("a y c x d e", "a b y c x d e"),
            ("a c x d e e", "a b c x d e e"),
        ] {
            let import = Import::new(has_checkpoint).await;
            import.kill("a b c ! d e", true).await;
            import.refuse("a b c ! d e", "b").await;
            import.kill("a b c x d e", false).await;
            import.run(last).await.unwrap();
            import.assert_has(all).await;
        }
    }
}

#[tokio::test]
async fn a_line_keeps_its_note_when_a_run_stops_more_than_a_window_before_it() {
    let scratch = Scratch::new();
    let last_id = async |bad: &str, refused: &'static str| {
        let filler = format!("{}\n", " ".repeat(1 << 20)).repeat(20);
        scratch.write(format!("a\n{filler}{bad}\nz\n"));
        let (pipeline, ids) = (pipeline(), Log::new());
        let (seen, lines) = (ids.clone(), FileSource::lines([scratch.path("in")]));
        (pipeline
            .source(lines)
            .edit(move |line| seen.push(line.id())))
        .through(|all| all.ready_chunks(10).flat_map(stream::iter))
        .try_map(move |line| check(line.replace(refused, "!")))
        .discard();
        (run(pipeline).await.is_ok(), ids.get().pop().unwrap())
    };
    let (has_passed, id) = last_id("!", "!").await;
    assert!(!has_passed && !last_id("!", "a").await.0);
    assert_eq!(last_id("x", "!").await, (true, id));
}

#[tokio::test]
async fn a_line_added_after_a_correction_never_takes_a_used_id() {
    let import = Import::new(true).await;
    import.run("a bad! ok").await.unwrap_err();

    // This run commits the corrected file, and fails on the next before it can clear its notes.
    import.scratch.write_lines(["a", "ok"]);
    std::fs::write(import.scratch.path("utf16"), b"\xFF\xFEa\0").unwrap();
    let both = FileSource::lines(["in", "utf16"].map(|name| import.scratch.path(name)));
    let (failing, source) = (
        pipeline(),
        both.checkpoint(import.scratch.path("checkpoint")),
    );
    import.store(&failing, source).await.discard();
    assert_mentions(&failure(failing).await, &["UTF-16"]);

    import.run("a ok ok").await.unwrap();
    import.assert_has("a ok ok").await;
    assert_eq!(import.scratch.names(), ["checkpoint", "in", "utf16"]);
}

#[tokio::test]
async fn only_the_latest_notes_are_kept() {
    let import = Import::new(false).await;
    let words = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    for word in words {
        import.refuse(&words.join(" "), word).await;
    }
    let notes: serde_json::Value =
        serde_json::from_str(&import.scratch.read(&import.scratch.names()[0])).unwrap();
    assert_eq!(notes["unfinished"].as_array().unwrap().len(), 8);
}
