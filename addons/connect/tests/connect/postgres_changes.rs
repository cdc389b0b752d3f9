//! Tables that change between runs and during them.

use whitewater_connect::params;
use whitewater_connect::postgres::{PostgresSink, PostgresSource};

use crate::fixture::*;
use crate::postgres::{Database, INSERT, copy};

const NUMBERED: &str =
    "CREATE TABLE t AS SELECT id, id::text AS name FROM generate_series(1, 200) id";

#[tokio::test]
async fn a_run_adds_exactly_the_rows_that_are_new_or_changed_in_any_order() {
    let (shop, database) = (Shop::start().await, Database::with(NUMBERED).await);
    let rows = || database.source("SELECT name FROM t ORDER BY random()");
    assert_eq!(copy(rows(), &shop).await.len(), 200);
    let changes = "UPDATE t SET name = 'changed' WHERE id = 2; INSERT INTO t VALUES (0, '7')";
    database.execute(changes).await;
    assert_eq!(sorted(&copy(rows(), &shop).await[200..]), ["7", "changed"]);
}

#[tokio::test]
async fn a_lost_connection_doubles_nothing_though_the_rows_come_in_another_order() {
    let database = Database::with("CREATE SEQUENCE calls").await;
    let sql = "SELECT n::text || repeat(' ', 1000),
                      CASE WHEN nextval('calls') = 80 THEN pg_terminate_backend(pg_backend_pid()) END
               FROM (SELECT n FROM generate_series(0, 99) n ORDER BY random()) shuffled";
    let stored = copy(database.source(sql), &Shop::start().await).await;
    assert_eq!(
        sorted(stored.iter().map(|n| n.trim())),
        sorted(texts(0..100))
    );
}

#[tokio::test]
async fn identified_rows_that_change_or_are_of_another_table_are_added() {
    let tables = "CREATE TABLE t (name text, id int4); INSERT INTO t VALUES ('a', 1), ('b', 2);
                  CREATE TABLE u AS TABLE t";
    let (shop, database) = (Shop::start().await, Database::with(tables).await);
    let rows = |sql: &str| database.source(sql).identified_by(["id"]);
    copy(rows("TABLE t"), &shop).await;
    database
        .execute("UPDATE t SET name = 'c' WHERE id = 1")
        .await;
    assert_eq!(
        copy(rows("SELECT * FROM t WHERE id > 0"), &shop).await,
        ["a", "b", "c"]
    );
    assert_eq!(
        copy(rows("TABLE u"), &shop).await,
        ["a", "b", "c", "a", "b"]
    );
}

#[tokio::test]
async fn a_sink_that_waits_for_a_lock_says_so() {
    let upsert = "INSERT INTO t VALUES ($1) ON CONFLICT (n) DO UPDATE SET n = $1";
    let wait_for = async |lock: &str| {
        let database = Database::with("CREATE TABLE t (n int8 PRIMARY KEY)").await;
        let holder = database.begin(lock).await;
        let pid = holder.query_one("SELECT pg_backend_pid()::text", &[]).await;
        let (scratch, (pipeline, errors)) = (Scratch::with_lines([1]), watched_pipeline());
        pipeline
            .source(scratch.numbers())
            .sink(database.sink(upsert));
        let running = tokio::spawn(run(pipeline));
        eventually("a report", async || errors.len() > 0).await;
        assert_mentions(&errors.get()[0], &["lock", pid.unwrap().get(0)]);
        holder.batch_execute("COMMIT").await.unwrap();
        running.await.unwrap().unwrap();
        assert_eq!(database.numbers().await, [1]);
    };
    tokio::join!(wait_for("LOCK t"), wait_for("INSERT INTO t VALUES (1)"));
}

#[tokio::test]
async fn a_failure_of_every_row_is_never_skipped() {
    for (table, rows, mention) in [
        ("CREATE TABLE t (n int8, added text NOT NULL)", 1, "added"),
        (
            "CREATE TABLE t (n int8 CONSTRAINT never CHECK (n < 0))",
            50,
            "never",
        ),
    ] {
        let (database, scratch) = (Database::with(table).await, Scratch::with_lines(0..rows));
        let pipeline = pipeline().skip_bad_events();
        pipeline
            .source(scratch.numbers())
            .sink(database.sink(INSERT));
        assert_mentions(&failure(pipeline).await, &[mention]);
        assert_eq!(scratch.rest().await, Vec::from_iter(0..rows));
    }
}

#[tokio::test]
async fn many_bad_rows_are_skipped_if_others_pass_or_they_are_duplicates() {
    let database = Database::with("CREATE TABLE t (n int8 PRIMARY KEY)").await;
    let insert = async |numbers: std::ops::Range<u32>| {
        let (scratch, pipeline) = (Scratch::with_lines(numbers), pipeline().skip_bad_events());
        let sink = PostgresSink::<(), u32>::new(&database.postgres, INSERT, |n| {
            params![Some(i64::from(n.value)).filter(|n| *n >= 30)]
        });
        pipeline
            .source(scratch.numbers())
            .sink(sink.batch_timeout(MINUTE));
        run(pipeline).await.unwrap().bad_events
    };
    assert_eq!((insert(0..60).await, insert(30..60).await), (30, 30));
    assert_eq!(database.numbers().await, Vec::from_iter(30..60));
}

const BY_XMIN: &str = "CREATE TABLE t (id serial, name text)";
const BY_XID8: &str = "CREATE TABLE t (id serial, name text, tx xid8 DEFAULT pg_current_xact_id())";

fn changes(database: &Database, column: &str, scratch: &Scratch) -> PostgresSource<String> {
    let source = database.source(&format!("SELECT name, {column} FROM t ORDER BY id;"));
    source.incremental(column, scratch.path("checkpoint"))
}

#[tokio::test]
async fn an_incremental_source_misses_no_transaction_that_stays_open_across_runs() {
    for (table, column) in [(BY_XMIN, "xmin"), (BY_XID8, "tx")] {
        let (database, scratch) = (Database::with(table).await, Scratch::new());
        let read = async || drain(changes(&database, column, &scratch)).await.unwrap();
        let insert = |name: &str| format!("INSERT INTO t (name) VALUES ('{name}');");
        database.execute(&insert("first")).await;
        let late = database
            .begin(&format!(
                "{} SAVEPOINT s; {}",
                insert("late"),
                insert("nested")
            ))
            .await;
        let undone = database.begin(&insert("undone")).await;
        database.execute(&insert("second")).await;
        assert_eq!(read().await, ["first", "second"]);
        database.execute(&insert("third")).await;
        assert_eq!(read().await, ["third"]);
        assert_eq!(read().await, [""; 0]);

        late.batch_execute("COMMIT").await.unwrap();
        undone.batch_execute("ROLLBACK").await.unwrap();
        assert_eq!(read().await, ["late", "nested"]);
        assert_eq!(read().await, [""; 0]);
    }
}

#[tokio::test]
async fn an_incremental_source_gives_a_feed_a_row_that_changes_back_and_commits_only_whole_scans() {
    let database = Database::with(&format!("{BY_XMIN}; INSERT INTO t (name) VALUES ('a')")).await;
    let (shop, scratch) = (Shop::start().await, Scratch::new());
    let source = || changes(&database, "xmin", &scratch);
    copy(source(), &shop).await;
    for name in ["b", "a"] {
        database
            .execute(&format!("UPDATE t SET name = '{name}'"))
            .await;
        let failing = pipeline();
        failing.source(source()).sink(Losing(|_: &String| true));
        run(failing).await.unwrap_err();
        copy(source(), &shop).await;
    }
    assert_eq!(shop.payloads("shop.rows"), ["a", "b", "a"]);
}

#[tokio::test]
async fn a_followed_table_is_read_through_a_lost_connection() {
    let (database, scratch) = (Database::with(BY_XMIN).await, Scratch::new());
    let ((pipeline, errors), seen) = (watched_pipeline(), Log::new());
    let source = changes(&database, "xmin", &scratch).follow(10 * MILLISECOND);
    pipeline.source(source).sink(seen.clone());
    let (handle, running) = (pipeline.handle(), tokio::spawn(run(pipeline)));
    for n in 0..3 {
        database
            .execute(&format!("INSERT INTO t (name) VALUES ('{n}')"))
            .await;
        eventually("the row", async || seen.get().contains(&n.to_string())).await;
        if n == 1 {
            database.cut().await;
            eventually("a report", async || errors.len() > 0).await;
        }
    }
    handle.stop();
    running.await.unwrap().unwrap();
    let mut rows = seen.get();
    // The cut may have come before the end of a scan.
    rows.dedup();
    assert_eq!(rows, texts(0..3));
}

#[tokio::test]
async fn an_incremental_source_refuses_a_column_that_would_miss_rows() {
    let database = Database::with(&format!("{BY_XID8}; INSERT INTO t VALUES (1, 'a', NULL)")).await;
    for (column, mention) in [("id", "a late commit would be missed"), ("tx", "is null")] {
        let error = drain(changes(&database, column, &Scratch::new()))
            .await
            .unwrap_err();
        assert_mentions(&error.to_string(), &[column, mention]);
    }
    let error = drain(database.source("SELECT name FROM t").follow(MINUTE)).await;
    assert_mentions(&error.unwrap_err().to_string(), &["needs `incremental`"]);
}

#[tokio::test]
async fn the_position_of_another_query_is_not_used() {
    let database = Database::with(&format!(
        "{BY_XMIN}; INSERT INTO t (name) VALUES ('a'), ('b')"
    ))
    .await;
    let scratch = Scratch::new();
    for (last, expected) in [(1, &["a"][..]), (2, &["a", "b"])] {
        let source = database
            .source("SELECT name, xmin FROM t WHERE id <= $1")
            .params(params![last]);
        let rows = drain(source.incremental("xmin", scratch.path("checkpoint"))).await;
        assert_eq!(rows.unwrap(), expected);
    }
}
