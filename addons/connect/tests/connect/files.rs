use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;
use whitewater_connect::{FileSink, FileSource};

use crate::fixture::*;

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    for content in [
        "1\n2\n",
        "1\n2 ",
        "1\r\n2\r\n",
        "\u{feff}1\n2\n",
        "\u{feff}\n1\n\n \t\r\n2\n\n ",
        " 1 \n\t2\t\n",
    ] {
        let scratch = Scratch::new();
        scratch.write(content);
        assert_eq!(scratch.rest().await, [1, 2], "{content:?}");
        assert_eq!(scratch.rest().await, [0; 0], "{content:?}");
    }
}

#[tokio::test]
async fn text_keeps_its_empty_lines_and_spaces() {
    let scratch = Scratch::new();
    scratch.write("\u{feff}a \r\n\r\n b");
    let lines = drain(scratch.text().complete_files()).await;
    assert_eq!(lines.unwrap(), ["a ", "", " b"]);
}

#[tokio::test]
async fn several_files_are_read_in_order_and_each_once() {
    let scratch = Scratch::with_lines([1, 2]);
    std::fs::write(scratch.path("empty"), "").unwrap();
    std::fs::write(scratch.path("other"), "3\n").unwrap();
    let paths = ["in", "empty", "other", "./in"].map(|name| scratch.path(name));
    let read = drain(FileSource::<u32>::json_lines(paths)).await;
    assert_eq!(read.unwrap(), [1, 2, 3]);
}

#[tokio::test]
async fn what_cannot_be_read_is_named() {
    let scratch = Scratch::new();
    let error =
        async |source: FileSource<String>| format!("{:?}", drain(source).await.unwrap_err());
    assert_mentions(&error(scratch.text()).await, &["cannot read", "/in"]);

    scratch.write(b"\xFF\xFEa\0\n\0");
    assert_mentions(&error(scratch.text()).await, &["/in:1", "UTF-16"]);
    scratch.write("a\rb\r");
    assert_mentions(&error(scratch.text()).await, &["/in:1", "CR alone"]);
    scratch.write(b"a\ncaf\xE9\n");
    assert_mentions(&error(scratch.text()).await, &["/in:2", "UTF-8"]);

    std::fs::write(scratch.path("checkpoint"), r#"{"version":3,"files":{}}"#).unwrap();
    assert_mentions(
        &error(scratch.text()).await,
        &["/checkpoint", "version is 3"],
    );
}

#[tokio::test]
async fn a_line_past_the_limit_ends_the_pipeline_after_those_before_it() {
    let scratch = Scratch::new();
    scratch.write("123\r\n1234\n5\n");
    let error = drain(scratch.numbers().longest_line(3)).await.unwrap_err();
    assert_mentions(&error.to_string(), &["/in:2", "longer than 3 bytes"]);
    assert_eq!(scratch.rest().await, [1234, 5]);
}

#[tokio::test]
async fn a_checkpoint_goes_on_where_the_file_has_grown() {
    let scratch = Scratch::with_lines(0..20_000);
    assert_eq!(scratch.rest().await.len(), 20_000);
    scratch.write_lines(0..20_002);
    assert_eq!(scratch.rest().await, [20_000, 20_001]);
}

#[tokio::test]
async fn a_line_that_is_being_written_is_never_an_event() {
    for (written_meanwhile, first_run, later, second_run) in [
        ("3\n4\n", vec![23], "", vec![4]),
        ("3", vec![], "4\n", vec![234]),
    ] {
        // More than the window, so that the source has not come to the last line yet.
        let (scratch, pipeline, seen) = (Arc::new(Scratch::new()), pipeline(), Log::new());
        scratch.write(format!(
            "1\n{}2",
            format!("0{}\n", " ".repeat(1 << 20)).repeat(20)
        ));
        let writer = Arc::clone(&scratch);
        let numbers = pipeline.source(scratch.numbers()).filter(move |n| {
            if n.value == 1 {
                writer.append("in", written_meanwhile);
            }
            n.value > 1
        });
        numbers.sink(seen.clone());
        run(pipeline).await.unwrap();
        assert_eq!(seen.get(), first_run);
        scratch.append("in", later);
        assert_eq!(scratch.rest().await, second_run);
    }
}

#[tokio::test]
async fn wherever_a_writer_pauses_its_line_is_read_once_and_whole() {
    for line in [
        r#"{"a":[1,"é"]}  "#,
        "[1]\r",
        r#""a\"b""#,
        "true",
        "-12.5e3",
    ] {
        let (line, value) = (
            line.as_bytes(),
            serde_json::from_str::<Value>(line).unwrap(),
        );
        for cut in 1..=line.len() {
            let scratch = Scratch::new();
            let (seen, bad) = (Log::<Value>::new(), Log::new());
            for content in [[b"0\n", &line[..cut], b""], [b"0\n", line, b"\n"]] {
                scratch.write(content.concat());
                let pipeline = pipeline().skip_bad_events();
                let source = FileSource::json_lines([scratch.path("in")]);
                (pipeline.source(source.checkpoint(scratch.path("checkpoint")))).sink(seen.clone());
                match run(pipeline).await {
                    Ok(summary) => assert_eq!(summary.bad_events, 0),
                    Err(error) => bad.push(error.to_string()),
                }
            }
            assert_eq!(seen.get(), [0.into(), value.clone()]);
            let shows_its_end = !value.is_number() && cut >= line.trim_ascii_end().len();
            assert_eq!(bad.len(), usize::from(!shows_its_end));
            for error in bad.get() {
                assert_mentions(&error, &["/in:2", "no line break"]);
            }
        }
    }
}

#[tokio::test]
async fn with_a_checkpoint_a_last_line_of_text_needs_a_break_or_the_word_that_it_is_whole() {
    let scratch = Scratch::new();
    scratch.write("a\nb");
    let error = drain(scratch.text()).await.unwrap_err().to_string();
    assert_mentions(&error, &["/in:2", "no line break", "complete_files"]);
    assert_eq!(drain(scratch.text().complete_files()).await.unwrap(), ["b"]);
}

#[tokio::test]
async fn a_shorter_file_without_a_last_break_is_read_up_to_that_line() {
    for shorter in ["7\n8", "7\n \n8\n9"] {
        let (scratch, pipeline, seen) = (Scratch::with_lines(1..=3), pipeline(), Log::new());
        scratch.rest().await;
        scratch.write(shorter);
        pipeline.source(scratch.numbers()).sink(seen.clone());
        assert_mentions(&failure(pipeline).await, &["no line break"]);
        assert_eq!(seen.get()[..1], [7]);
    }
}

#[tokio::test]
async fn a_pipe_is_refused_with_a_checkpoint_and_read_to_its_last_byte_without() {
    let scratch = Scratch::new();
    let path = scratch.path("in");
    assert!(
        Command::new("mkfifo")
            .arg(&path)
            .status()
            .unwrap()
            .success()
    );
    let writer = std::thread::spawn(move || std::fs::write(path, "a\nb"));
    let error = drain(scratch.text()).await.unwrap_err().to_string();
    assert_mentions(&error, &["/in", "checkpoint", "not a regular file"]);

    let lines = FileSource::lines([scratch.path("in")]).terminated_lines_only();
    assert_eq!(drain(lines).await.unwrap(), ["a", "b"]);
    writer.join().unwrap().unwrap();
    assert_eq!(scratch.names(), ["in"]);
}

#[tokio::test]
async fn a_pipe_without_a_name_is_read_as_standard_input_would_be() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"a\nb").unwrap();
    drop(writer);
    let lines = FileSource::lines([format!("/dev/fd/{}", reader.as_raw_fd())]);
    assert_eq!(drain(lines).await.unwrap(), ["a", "b"]);
}

#[tokio::test]
async fn a_pipe_gives_each_line_as_it_comes_and_as_a_new_event_in_every_run() {
    let shop = Shop::start().await;
    let feed = shop.feed("shop.lines").await;
    let (fifo, scratch) = ("in", Scratch::new());
    let made = Command::new("mkfifo").arg(scratch.path(fifo)).status();
    assert!(made.unwrap().success());
    for run in 1..=2 {
        let mut open_both_ways = std::fs::File::options();
        let writer = open_both_ways
            .read(true)
            .write(true)
            .open(scratch.path(fifo));
        let write_and_wait = async {
            let mut writer = writer.unwrap();
            writer.write_all(b"opened\n").unwrap();
            let is_stored = async || shop.payloads("shop.lines").len() == run;
            eventually("the line, while the pipe is open", is_stored).await;
        };
        let source = FileSource::lines([scratch.path(fifo)]);
        tokio::join!(write_and_wait, import(source, &feed));
    }
}

#[tokio::test]
async fn a_line_that_may_be_cut_is_no_event_without_a_checkpoint_either() {
    let scratch = Scratch::new();
    let text = || FileSource::lines([scratch.path("in")]);
    scratch.write("1\n2");
    let error = drain(text()).await.unwrap_err().to_string();
    assert_mentions(&error, &["/in:2", "no line break", "complete_files"]);
    assert_eq!(drain(text().complete_files()).await.unwrap(), ["1", "2"]);

    scratch.write("1\n[2,");
    let json = FileSource::<Value>::json_lines([scratch.path("in")]);
    let error = drain(json).await.unwrap_err().to_string();
    assert_mentions(&error, &["/in:2", "no line break"]);
}

#[tokio::test]
async fn a_last_line_that_no_more_bytes_could_make_json_is_a_bad_event() {
    let (scratch, pipeline) = (Scratch::new(), pipeline().skip_bad_events());
    scratch.write("1\n{]");
    pipeline.source(scratch.numbers()).discard();
    assert_eq!(run(pipeline).await.unwrap().bad_events, 1);
}

#[tokio::test]
async fn a_last_line_can_be_left_until_it_has_its_break() {
    let scratch = Scratch::new();
    let terminated = async || {
        drain(scratch.numbers().terminated_lines_only())
            .await
            .unwrap()
    };
    scratch.write("1\n2");
    assert_eq!(terminated().await, [1]);
    assert_eq!(
        drain(scratch.numbers().complete_files()).await.unwrap(),
        [2]
    );
    // A line that is held back does not make the file look rewritten.
    scratch.write("1\n23");
    assert_eq!(terminated().await, [0; 0]);
    scratch.write("1\n234\n");
    assert_eq!(terminated().await, [234]);
}

#[tokio::test]
async fn a_last_line_that_grows_after_it_was_taken_as_whole_is_read_again_alone() {
    let scratch = Scratch::new();
    for (content, read) in [
        ("1\n2", &[1, 2][..]),
        ("1\n23\n4", &[23, 4]),
        ("1\n23\n4\n5\n", &[5]),
    ] {
        scratch.write(content);
        assert_eq!(
            drain(scratch.numbers().complete_files()).await.unwrap(),
            read
        );
    }
}

#[tokio::test]
async fn a_rewritten_file_loses_nothing_to_deduplication() {
    let (shop, scratch) = (Shop::start().await, Scratch::new());
    let feed = shop.feed("shop.lines").await;
    // The same length, the same lines in the same places, shorter, the first again, and after none.
    let versions = [
        "a\nb\nc\n",
        "a\nx\nc\n",
        "c\n",
        "a\nb\nc\n",
        "",
        "a\nb\nc\n",
    ];
    for content in versions {
        scratch.write(content);
        import(scratch.text(), &feed).await;
    }
    let all = versions.concat();
    assert_eq!(shop.payloads("shop.lines"), all.lines().collect::<Vec<_>>());
}

#[tokio::test]
async fn without_a_checkpoint_only_an_unchanged_start_counts_as_a_replay() {
    let (shop, scratch) = (Shop::start().await, Scratch::new());
    let feed = shop.feed("shop.lines").await;
    for content in ["a\na\nc\n", "a\r\na\r\nc\r\nd\r\n", "a\nx\nc\n"] {
        scratch.write(content);
        import(FileSource::lines([scratch.path("in")]), &feed).await;
    }
    assert_eq!(shop.payloads("shop.lines"), ["a", "a", "c", "d", "x", "c"]);
}

#[tokio::test]
async fn the_sink_appends_whole_lines_to_whatever_it_finds() {
    for (before, after) in [
        (None, "[7]\n"),
        (Some("[1]\n"), "[1]\n[7]\n"),
        (Some("[1]"), "[1]\n[7]\n"),
        (Some("12"), "12\n[7]\n"),
        (Some("a note"), "a note\n[7]\n"),
    ] {
        let (scratch, pipeline) = (Scratch::with_lines([7]), pipeline());
        if let Some(before) = before {
            std::fs::write(scratch.path("out"), before).unwrap();
        }
        let lists = pipeline.source(scratch.numbers()).map(|n| vec![n]);
        lists.sink(FileSink::json_lines(scratch.path("out")));
        run(pipeline).await.unwrap();
        assert_eq!(scratch.read("out"), after);
    }
}

#[tokio::test]
async fn a_line_that_a_crash_has_cut_is_removed() {
    let (live, stalling) = (Scratch::with_lines([1, 2]), pipeline());
    let first = stalling.source(live.text()).map_async(1, async |line| {
        if line == "2" {
            std::future::pending::<()>().await;
        }
        whitewater_client::Result::<_>::Ok(line)
    });
    first.sink(FileSink::lines(live.path("out")));
    let running = tokio::spawn(stalling.run());
    let marker = "1 00000000000000000002\n";
    let is_marked =
        || std::fs::read_to_string(live.path(".out.writing")).is_ok_and(|it| it == marker);
    eventually("the golden marker", async || is_marked()).await;
    running.abort();

    for (crashed, after) in [
        ("1\n12".to_owned(), "1\n1234\n"),
        ("1\n[2,".to_owned(), "1\n1234\n"),
        (format!("1\n5\n{}", "x".repeat(200_000)), "1\n5\n1234\n"),
        // A synced line stays, even if an editor has taken its break since.
        ("1".to_owned(), "1\n1234\n"),
    ] {
        let (scratch, pipeline) = (Scratch::with_lines([1234]), pipeline());
        scratch.append("out", &crashed);
        scratch.append(".out.writing", marker);
        pipeline
            .source(scratch.text())
            .sink(FileSink::lines(scratch.path("out")));
        run(pipeline).await.unwrap();
        assert_eq!(scratch.read("out"), after);
        assert_eq!(scratch.names(), ["checkpoint", "in", "out"]);
    }
}

#[tokio::test]
async fn two_sinks_can_share_a_file() {
    let (scratch, pipeline) = (Scratch::with_lines(0..3000), pipeline());
    for branch in pipeline.source(scratch.numbers()).split_round_robin(2) {
        branch.sink(FileSink::json_lines(scratch.path("out")));
    }
    run(pipeline).await.unwrap();
    assert_eq!(sorted(scratch.read("out").lines()), sorted(texts(0..3000)));
    assert_eq!(scratch.names(), ["checkpoint", "in", "out"]);
}

#[tokio::test]
async fn a_value_with_a_line_break_is_a_bad_event() {
    let (scratch, pipeline) = (Scratch::with_lines(["a", "b|c", "d"]), pipeline());
    let broken = pipeline
        .source(scratch.text())
        .map(|it| it.replace('|', "\n"));
    broken.sink(FileSink::lines(scratch.path("out")));
    assert_mentions(&failure(pipeline).await, &["/in:2", "line break"]);
    assert_eq!(scratch.read("out"), "a\n");
}

#[tokio::test]
async fn nothing_is_committed_if_the_sink_cannot_write() {
    let (scratch, pipeline) = (Scratch::with_lines([1, 2]), pipeline());
    let sink = FileSink::json_lines(scratch.path("missing/out"));
    pipeline.source(scratch.numbers()).sink(sink);
    assert_mentions(&failure(pipeline).await, &["cannot write", "missing/out"]);
    assert_eq!(scratch.rest().await, [1, 2]);
}

#[tokio::test]
async fn a_file_is_read_only_as_far_as_it_went_when_it_was_opened() {
    // More than the window, so that the sink appends while the source is still reading.
    let (scratch, pipeline) = (
        Scratch::with_lines(vec!["x".repeat(1 << 20); 20]),
        pipeline(),
    );
    let short = pipeline.source(scratch.text()).map(|_| "y".to_owned());
    short.sink(FileSink::lines(scratch.path("in")));
    assert_eq!(run(pipeline).await.unwrap().events, 20);
}
