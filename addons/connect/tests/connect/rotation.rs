//! Logs that are rotated, truncated, replaced and moved. The rotations are the real logrotate's.

use std::ops::Range;
use std::process::Command;
use std::sync::Arc;

use whitewater_connect::{FeedSink, FileSource};

use crate::fixture::*;

pub const RENAME: &str = "create";
pub const COPY: &str = "copytruncate";

pub fn lines(numbers: Range<u32>) -> String {
    numbers.map(|n| format!("{n}\n")).collect()
}

/// Rotates the file `in` with these directives.
pub fn rotate(scratch: &Scratch, directives: &str) {
    let settings = Scratch::new();
    let log = scratch.path("in");
    settings.write(format!(
        "{} {{\nrotate 99\n{directives}\n}}\n",
        log.display()
    ));
    let status = Command::new("/usr/sbin/logrotate")
        .args(["--force", "--state", "/dev/null"])
        .arg(settings.path("in"))
        .status();
    assert!(status.expect("these tests need logrotate").success());
}

/// What one run reads, and what it reports.
pub async fn read(source: FileSource<String>) -> (Vec<String>, String) {
    let ((pipeline, errors), seen) = (watched_pipeline(), Log::new());
    pipeline.source(source).sink(seen.clone());
    run(pipeline).await.unwrap();
    (seen.get(), errors.get().join("\n"))
}

fn quietly(numbers: Range<u32>) -> (Vec<String>, String) {
    (texts(numbers), String::new())
}

#[tokio::test]
async fn a_rotated_file_is_finished_under_its_new_name() {
    for directives in [RENAME, COPY, "dateext\ncreate", "dateext\ncopytruncate"] {
        let scratch = Scratch::with_lines(0..100);
        assert_eq!(read(scratch.text()).await, quietly(0..100));
        scratch.append("in", &lines(100..150));
        rotate(&scratch, directives);
        scratch.append("in", &lines(150..200));
        assert_eq!(
            read(scratch.text()).await,
            quietly(100..200),
            "{directives}"
        );
        assert_eq!(read(scratch.text()).await, quietly(0..0));
    }
}

#[tokio::test]
async fn a_rotated_file_that_is_listed_too_is_read_once() {
    for directives in [RENAME, COPY] {
        let scratch = Scratch::with_lines(0..100);
        read(scratch.text()).await;
        scratch.append("in", &lines(100..150));
        rotate(&scratch, directives);
        scratch.append("in", &lines(150..200));
        let both = FileSource::lines(["in", "in.1"].map(|name| scratch.path(name)));
        let both = both.checkpoint(scratch.path("checkpoint"));
        assert_eq!(read(both).await, quietly(100..200), "{directives}");
    }
}

#[tokio::test]
async fn files_that_came_and_went_between_two_runs_are_read_in_order() {
    for (first, turns) in [
        (0, [COPY; 3]),
        (0, [RENAME, COPY, RENAME]),
        (5, [COPY, RENAME, COPY]),
    ] {
        let scratch = Scratch::new();
        // This was rotated before the first run, and nobody has asked for it.
        let mut old = std::fs::File::create(scratch.path("in.1")).unwrap();
        std::io::Write::write_all(&mut old, b"old\n").unwrap();
        old.set_modified(std::time::SystemTime::now() - MINUTE)
            .unwrap();
        scratch.write(lines(0..first));
        assert_eq!(read(scratch.text()).await, quietly(0..first));
        for (turn, directives) in (0..).zip(turns) {
            scratch.append("in", &lines(first + turn * 10..first + turn * 10 + 10));
            rotate(&scratch, directives);
        }
        scratch.append("in", &lines(first + 30..first + 40));
        assert_eq!(read(scratch.text()).await, quietly(first..first + 40));
    }
}

#[tokio::test]
async fn an_unread_end_that_is_gone_is_reported_once() {
    for (first, directives) in [(9, RENAME), (9, COPY), (0, COPY)] {
        let scratch = Scratch::with_lines(0..first);
        read(scratch.text()).await;
        scratch.append("in", &lines(first..20));
        rotate(&scratch, &format!("{directives}\ncompress"));
        scratch.append("in", &lines(20..30));
        let (seen, errors) = read(scratch.text()).await;
        assert_eq!(seen, texts(20..30));
        assert_mentions(&errors, &["/in", "lost"]);
        assert_eq!(read(scratch.text()).await, quietly(0..0));
    }
}

#[tokio::test]
async fn a_folder_can_be_moved_or_copied_with_its_checkpoint() {
    for command in [&["mv"][..], &["cp", "-r"]] {
        let (shop, scratch) = (Shop::start().await, Scratch::new());
        let feed = shop.feed("shop.lines").await;
        let source = |folder: &str| {
            let folder = scratch.path(folder);
            FileSource::lines([folder.join("logs/in")]).checkpoint(folder.join("checkpoint"))
        };
        std::fs::create_dir_all(scratch.path("old/logs")).unwrap();
        scratch.append("old/logs/in", &lines(0..10));
        import(source("old"), &feed).await;
        let moved = Command::new(command[0])
            .args(&command[1..])
            .args(["old", "new"].map(|name| scratch.path(name)))
            .status();
        assert!(moved.unwrap().success());
        scratch.append("new/logs/in", &lines(10..20));
        import(source("new"), &feed).await;
        assert_eq!(shop.payloads("shop.lines"), texts(0..20), "{command:?}");
    }
}

#[tokio::test]
async fn a_file_that_is_truncated_while_it_is_read_gives_no_spliced_line() {
    // More than the window, so that the source is still reading at the first line.
    let content = |letter: &str, width: usize| format!("{}\n", letter.repeat(width)).repeat(30);
    for has_copy in [true, false] {
        let (scratch, (pipeline, errors)) = (Arc::new(Scratch::new()), watched_pipeline());
        scratch.write(content("a", 1_000_000));
        let (writer, mut is_first, seen) = (Arc::clone(&scratch), true, Log::new());
        let lines = pipeline.source(scratch.text()).map(move |line| {
            if std::mem::take(&mut is_first) {
                if has_copy {
                    rotate(&writer, COPY);
                }
                writer.write(content("b", 900_000));
            }
            format!("{}{}{}", &line[..1], &line[line.len() - 1..], line.len())
        });
        lines.sink(seen.clone());
        run(pipeline).await.unwrap();
        let count = |kind: &str| seen.get().iter().filter(|line| *line == kind).count();
        assert_eq!(count("aa1000000") + 30, seen.len(), "{:?}", seen.get());
        assert_eq!(count("bb900000"), 30);
        assert_eq!(count("aa1000000") == 30, has_copy);
        assert_eq!(errors.get().concat().contains("lost"), !has_copy);
    }
}

#[tokio::test]
async fn without_a_checkpoint_a_file_that_is_truncated_while_it_is_read_is_an_error() {
    let (scratch, pipeline) = (Arc::new(Scratch::new()), pipeline());
    scratch.write_lines(vec!["a".repeat(1 << 20); 30]);
    let writer = Arc::clone(&scratch);
    let lines = pipeline.source(FileSource::lines([scratch.path("in")]).complete_files());
    lines.map(move |_| writer.write("")).discard();
    assert_mentions(
        &failure(pipeline).await,
        &["/in", "while it was being read"],
    );
}

#[tokio::test]
async fn a_new_file_that_begins_like_the_last_one_loses_nothing() {
    for way in ["rename", "replace", "copy"] {
        let (shop, scratch) = (Shop::start().await, Scratch::with_lines(["start", "ok"]));
        let feed = shop.feed("shop.lines").await;
        import(scratch.text(), &feed).await;
        let mut expected = vec!["start", "ok"];
        match way {
            "rename" => rotate(&scratch, RENAME),
            "copy" => {
                scratch.append("in", "end\n");
                expected.push("end");
                rotate(&scratch, COPY);
            }
            _ => {
                scratch.append("next", "");
                std::fs::rename(scratch.path("next"), scratch.path("in")).unwrap();
            }
        }
        scratch.append("in", "start\nok\nmore\n");
        import(scratch.text(), &feed).await;
        expected.extend(["start", "ok", "more"]);
        assert_eq!(shop.payloads("shop.lines"), expected, "{way}");
    }
}

#[tokio::test]
async fn lines_that_were_stored_but_not_committed_keep_their_ids_through_a_rotation() {
    for directives in [RENAME, COPY] {
        let (shop, scratch, failing) =
            (Shop::start().await, Scratch::with_lines(0..10), pipeline());
        let feed = shop.feed("shop.lines").await;
        let (stored, lost) = (failing.source(scratch.text()).key_by(|_| "k".to_owned())).tee();
        stored.sink(FeedSink::new(&feed));
        lost.sink(Losing(|_: &String| true));
        run(failing).await.unwrap_err();

        rotate(&scratch, directives);
        scratch.append("in", &lines(0..5));
        let pipeline = pipeline();
        let (stored, rest) = (pipeline.source(scratch.text()).key_by(|_| "k".to_owned())).tee();
        stored.sink(FeedSink::new(&feed));
        rest.discard();
        run(pipeline).await.unwrap();
        assert_eq!(shop.payloads("shop.lines"), texts((0..10).chain(0..5)));
    }
}

#[tokio::test]
async fn a_resume_does_not_read_the_middle_of_the_file() {
    use std::os::unix::fs::FileExt;

    let scratch = Scratch::with_lines(0..20_000);
    read(scratch.text()).await;
    // A reader that came by here would find the file rewritten.
    let file = std::fs::File::options()
        .write(true)
        .open(scratch.path("in"));
    file.unwrap().write_all_at(b"x", 50_000).unwrap();
    scratch.append("in", &lines(20_000..20_001));
    let (seen, errors) = read(scratch.text()).await;
    assert_eq!((seen.len(), &*errors), (1, ""));
}

#[tokio::test]
async fn a_file_that_is_edited_or_saved_anew_is_judged_by_all_its_lines() {
    let scratch = Scratch::with_lines(0..20_000);
    read(scratch.text()).await;
    scratch.append("next", &lines(0..20_001).replace('\n', "\r\n"));
    std::fs::rename(scratch.path("next"), scratch.path("in")).unwrap();
    assert_eq!(read(scratch.text()).await, quietly(20_000..20_001));

    scratch.write(scratch.read("in").replace("\n9999\r", "\n999x\r"));
    let file = std::fs::File::open(scratch.path("in")).unwrap();
    file.set_modified(std::time::SystemTime::now() + MINUTE)
        .unwrap();
    assert_eq!(read(scratch.text()).await.0.len(), 20_001);
}

#[tokio::test]
async fn an_editors_backup_of_a_corrected_file_is_no_rotation() {
    for backup in ["in~", "in.bak"] {
        let scratch = Scratch::with_lines(["1", "x", "3"]);
        drain(scratch.numbers()).await.unwrap_err();
        std::fs::rename(scratch.path("in"), scratch.path(backup)).unwrap();
        scratch.write_lines(1..=3);
        assert_eq!(scratch.rest().await, [2, 3]);
    }
}

#[tokio::test]
async fn a_copy_is_not_read_while_its_original_awaits_truncation() {
    let scratch = Scratch::with_lines(0..10);
    let all = || FileSource::lines([scratch.path("in*")]).checkpoint(scratch.path("checkpoint"));
    read(all()).await;
    scratch.append("in", &lines(10..20));
    rotate(&scratch, "copy");
    // These are in no copy, so only a reader that comes before the truncation gets them.
    scratch.append("in", &lines(20..30));
    assert_eq!(read(all()).await, quietly(10..30));
    scratch.write(lines(30..40));
    assert_eq!(read(all()).await, quietly(30..40));
    assert_eq!(read(all()).await, quietly(0..0));
}

#[tokio::test]
async fn a_pattern_takes_new_files_and_a_name_that_is_used_again() {
    let (shop, scratch) = (Shop::start().await, Scratch::new());
    let feed = shop.feed("shop.lines").await;
    let all = || {
        let source = FileSource::lines([scratch.path("*")]).complete_files();
        source.checkpoint(scratch.path("checkpoint"))
    };
    assert_mentions(&read(all()).await.1, &["no file matches"]);
    std::fs::create_dir(scratch.path("folder")).unwrap();
    for (name, content) in [
        ("b", "2\n"),
        ("a", "1\n"),
        ("c.gz", "zipped\n"),
        (".d", "hidden\n"),
    ] {
        scratch.append(name, content);
    }
    import(all(), &feed).await;
    std::fs::remove_file(scratch.path("a")).unwrap();
    assert_eq!(read(all()).await, quietly(0..0));
    scratch.append("a", "1\n");
    import(all(), &feed).await;
    assert_eq!(shop.payloads("shop.lines"), ["1", "2", "1"]);
}

#[tokio::test]
async fn a_file_that_one_run_does_not_list_keeps_its_position() {
    let scratch = Scratch::with_lines(0..3);
    scratch.append("other", "3\n");
    read(scratch.text()).await;
    scratch.append("in", "4\n");
    let other = FileSource::lines([scratch.path("other")]).checkpoint(scratch.path("checkpoint"));
    assert_eq!(read(other).await, quietly(3..4));
    assert_eq!(read(scratch.text()).await, quietly(4..5));
}

#[tokio::test]
async fn a_file_that_is_away_for_a_run_goes_on_where_it_was() {
    let (scratch, elsewhere) = (Scratch::with_lines(0..10), Scratch::new());
    let all = || FileSource::lines([scratch.path("i*")]).checkpoint(scratch.path("checkpoint"));
    read(all()).await;
    std::fs::rename(scratch.path("in"), elsewhere.path("in")).unwrap();
    assert_mentions(&read(all()).await.1, &["/in was removed"]);
    elsewhere.append("in", &lines(10..20));
    std::fs::rename(elsewhere.path("in"), scratch.path("in")).unwrap();
    assert_eq!(read(all()).await, quietly(10..20));
}

#[tokio::test]
async fn a_checkpoint_does_not_grow_with_the_files_that_are_gone() {
    let scratch = Scratch::new();
    let all =
        || FileSource::lines([scratch.path("*/*.log")]).checkpoint(scratch.path("checkpoint"));
    std::fs::create_dir(scratch.path("old")).unwrap();
    (0..300).for_each(|n| scratch.append(&format!("old/{n}.log"), "x\n"));
    read(all()).await;
    std::fs::remove_dir_all(scratch.path("old")).unwrap();
    std::fs::create_dir(scratch.path("new")).unwrap();
    scratch.append("new/a.log", "0\n");
    assert_mentions(&read(all()).await.1, &["old/7.log was removed"]);
    assert_eq!(scratch.read("checkpoint").matches("listed_as").count(), 257);

    // No file in the directory matches after this.
    scratch.append("new/a.log", "1\n");
    std::fs::rename(scratch.path("new/a.log"), scratch.path("new/a.log.1")).unwrap();
    assert_eq!(read(all()).await.0, ["1"]);
}

#[tokio::test]
async fn the_hole_of_a_writer_that_does_not_append_is_passed_over() {
    use std::io::Write;

    let scratch = Scratch::new();
    let mut log = std::fs::File::create(scratch.path("in")).unwrap();
    for round in 0..3 {
        let numbers = round * 10..round * 10 + 10;
        log.write_all(lines(numbers.clone()).as_bytes()).unwrap();
        assert_eq!(read(scratch.text().longest_line(5)).await, quietly(numbers));
        rotate(&scratch, COPY);
    }
}

#[tokio::test]
async fn a_backup_or_an_unpacked_old_log_is_no_rotation() {
    let scratch = Scratch::with_lines(0..10);
    read(scratch.text()).await;
    // The clock of the file system ticks slowly, and these must be seen to be younger than the log.
    let created = |name| scratch.path(name).metadata().unwrap().created().unwrap();
    let is_younger = async || {
        drop(std::fs::remove_file(scratch.path("in.7")));
        scratch.append("in.7", "old\n");
        created("in.7") > created("in")
    };
    eventually("a tick", is_younger).await;
    assert_eq!(read(scratch.text()).await, quietly(0..0));
    std::fs::remove_file(scratch.path("in.7")).unwrap();

    std::fs::copy(scratch.path("in"), scratch.path("in.20270105")).unwrap();
    scratch.append("in", &lines(10..20));
    rotate(&scratch, RENAME);
    assert_eq!(read(scratch.text()).await, quietly(10..20));
    assert_eq!(read(scratch.text()).await, quietly(0..0));
}
