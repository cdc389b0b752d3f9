//! What version 0.1.0 has left behind. The golden values are that version's own output.

use uuid::Uuid;
use whitewater_connect::FileSource;

use crate::fixture::*;
use crate::rotation::{COPY, RENAME, rotate};

/// After reading `a`, `b` and, without its line break, `c`.
const CHECKPOINT: &str = r#"{"version":1,"files":{"PATH":{"seed":"6025e6da-a2e7-a48a-a06f-a981d64b66c8","events":3,"digest":"f75c9f55-eec5-4bc6-f5bf-2f447c674e2e","open_line":1}}}"#;

fn upgraded(content: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write(content);
    let path = scratch.path("in").canonicalize().unwrap();
    scratch.append(
        "checkpoint",
        &CHECKPOINT.replace("PATH", path.to_str().unwrap()),
    );
    scratch
}

async fn ids(source: FileSource<String>) -> Vec<String> {
    let (pipeline, ids) = (pipeline(), Log::new());
    let seen = ids.clone();
    let lines = pipeline.source(source.complete_files());
    (lines.edit(move |line| seen.push(format!("{} {}", line.value, line.id())))).discard();
    run(pipeline).await.unwrap();
    ids.get()
}

const NEXT_LINE: &str = "d 70da8efd-9778-840b-b85d-7656da567416";

#[tokio::test]
async fn a_checkpoint_of_version_1_gives_the_same_lines_the_same_ids() {
    for (content, expected) in [
        ("a\nb\nc", &[][..]),
        ("a\nb\nc\nd\n", &[NEXT_LINE]),
        ("a\nb\ncc\n", &["cc 8b16b787-a344-8d43-877e-633ca71f7fbb"]),
        (
            "a\nx\n",
            &[
                "a b8322bf2-a6aa-8318-99dd-1ee4382637fb",
                "x 21147862-b737-8769-bf9b-6e4b51e4bb1f",
            ],
        ),
    ] {
        let scratch = upgraded(content);
        assert_eq!(ids(scratch.text()).await, expected);
        assert_mentions(&scratch.read("checkpoint"), &[r#""version":2"#]);
        assert_eq!(ids(scratch.text()).await, [""; 0]);
    }
}

#[tokio::test]
async fn a_checkpoint_of_version_1_finds_its_file_after_a_rotation_or_a_move() {
    for directives in [RENAME, COPY] {
        let scratch = upgraded("a\nb\nc\nd\n");
        rotate(&scratch, directives);
        scratch.append("in", "a\n");
        // The new file has the seed that version 0.1.0 would have given it.
        assert_eq!(
            ids(scratch.text()).await,
            [NEXT_LINE, "a b8322bf2-a6aa-8318-99dd-1ee4382637fb"]
        );
    }
    let (old, new) = (upgraded("a\nb\nc\nd\n"), Scratch::new());
    for name in ["in", "checkpoint"] {
        std::fs::rename(old.path(name), new.path(name)).unwrap();
    }
    assert_eq!(ids(new.text()).await, [NEXT_LINE]);
}

/// The id of the event that is known by these parts, worked out apart from the crate's own code.
fn id_of(parts: &[&str]) -> Uuid {
    let hash = twox_hash::XxHash3_128::oneshot;
    let join = |parts: &[u128]| {
        hash(&Vec::from_iter(
            parts.iter().flat_map(|it| it.to_le_bytes()),
        ))
    };
    let then = |digest, part: &&str| join(&[digest, hash(part.as_bytes())]);
    let format = 0x3f6b2c84_51d7_4e0a_9b35_c0ec7a1d0001;
    let id = join(&[parts.iter().fold(format, then), then(format, &"test"), 0]);
    uuid::Builder::from_custom_bytes(id.to_be_bytes()).into_uuid()
}

#[tokio::test]
async fn a_file_that_no_checkpoint_knows_keeps_its_ids() {
    let scratch = Scratch::with_lines(["a"]);
    let path = scratch.path("in").canonicalize().unwrap();
    let expected = [format!("a {}", id_of(&[path.to_str().unwrap(), "a"]))];
    assert_eq!(ids(FileSource::lines([&path])).await, expected);
    assert_eq!(ids(scratch.text()).await, expected);
}

#[cfg(feature = "postgres")]
mod rows {
    use whitewater_client::{Append, BoxError, Bytes};
    use whitewater_connect::KeyedState;

    use super::*;
    use crate::postgres::{Database, copy};

    const TABLE: &str =
        "CREATE TABLE t (name text, id int4); INSERT INTO t VALUES ('a', 1), ('b', 2), ('c', 3)";
    const SQL: &str = "SELECT name, id FROM t ORDER BY id";
    /// The ids of the three rows, by default and with `identified_by(["id"])`.
    const IDS: [(&[&str], [&str; 3]); 2] = [
        (
            &[],
            [
                "3fefe4c9-4232-8dd8-97ca-b3102ea0bba8",
                "afbba661-be85-8bc8-b759-b9c51870ee5e",
                "f3c7c1a7-cea5-890b-9a21-2ce4e821287a",
            ],
        ),
        (
            &["id"],
            [
                "1f031fda-b5c3-8bec-9170-9caf5d3d3d1b",
                "4e2e15cc-d6e5-82fb-8d77-b9d84df5de86",
                "62b39b1e-9c3f-8625-84a9-ef6d4aaccc44",
            ],
        ),
    ];

    #[tokio::test]
    async fn a_rows_id_keeps_its_golden_value() {
        let database = Database::with("CREATE TABLE t AS VALUES ('a'), ('a')").await;
        let table = format!("{}.t", database.name);
        for (columns, scope) in [(&[][..], "TABLE t"), (&["column1"], &*table)] {
            let (pipeline, ids) = (pipeline(), Log::new());
            let (rows, seen) = (
                database
                    .source("TABLE t")
                    .identified_by(columns.iter().copied()),
                ids.clone(),
            );
            pipeline
                .source(rows)
                .edit(move |row| seen.push(row.id()))
                .discard();
            run(pipeline).await.unwrap();
            let copies = ["\0\0\0\0\0\0\0\0", "\0\0\0\0\0\0\0\x01"];
            let expected =
                copies.map(|copy| id_of(&[scope, "rows by content", "\0\x01\0\0\0\x01a", copy]));
            assert_eq!(ids.get(), expected);
        }
    }

    #[tokio::test]
    async fn rows_that_0_1_0_wrote_to_a_feed_are_not_written_again() {
        for (columns, ids) in IDS {
            let (shop, database) = (Shop::start().await, Database::with(TABLE).await);
            let writer = shop.feed("shop.rows").await.writer("test").await.unwrap();
            for (name, id) in ["a", "b", "c"].map(String::from).iter().zip(ids) {
                let key = "k".to_owned();
                writer
                    .append(Append::new(&key, name).derived_id(id.parse().unwrap()))
                    .await
                    .unwrap();
            }
            let rows = || database.source(SQL).identified_by(columns.iter().copied());
            assert_eq!(copy(rows(), &shop).await, ["a", "b", "c"]);
            let changes = "UPDATE t SET name = 'x' WHERE id = 1; INSERT INTO t VALUES ('d', 4)";
            database.execute(changes).await;
            for _ in 0..2 {
                assert_eq!(copy(rows(), &shop).await, ["a", "b", "c", "x", "d"]);
            }
            let found = shop.cluster.records("shop.wwupgrade.rows").unwrap();
            let bytes = Vec::from_iter(found.iter().flat_map(|it| it.payload[1..].to_vec()));
            assert_eq!(
                (found[0].payload[0], found[0].key.len(), bytes.len()),
                (1, 16, 3 * 16)
            );
        }
    }

    #[tokio::test]
    async fn rows_that_0_1_0_counted_in_a_state_are_not_counted_again() {
        for (columns, ids) in IDS {
            let (shop, database) = (Shop::start().await, Database::with(TABLE).await);
            let counts = KeyedState::<String, u32>::open(&shop.client, "shop.counts")
                .await
                .unwrap();
            let store = shop.client.store::<Bytes, Bytes>("shop.counts").unwrap();
            let stored = whitewater_kv::Kv::open(store).await.unwrap();
            for id in ids {
                let row =
                    Bytes::from([b"\x01r", &id.parse::<Uuid>().unwrap().as_bytes()[..]].concat());
                stored.put(row, &Bytes::from("o0")).await.unwrap();
            }
            let count = async || {
                let pipeline = pipeline();
                let rows =
                    pipeline.source(database.source(SQL).identified_by(columns.iter().copied()));
                (rows.key_by(|_| "k".to_owned()))
                    .map_with_state(&counts, |count, _| {
                        *count += 1;
                        Ok::<_, BoxError>(*count)
                    })
                    .discard();
                run(pipeline).await.unwrap();
                counts.get(&"k".to_owned()).await.unwrap()
            };
            assert_eq!(count().await, None);
            database
                .execute("UPDATE t SET name = 'x' WHERE id = 1")
                .await;
            assert_eq!(count().await, Some(1));
        }
    }
}
