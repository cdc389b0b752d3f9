use std::convert::Infallible;
use std::time::Duration;

use uuid::Uuid;
use whitewater_client::BoxError;
use whitewater_connect::postgres::tokio_postgres::{self, Client};
use whitewater_connect::postgres::{NoTls, Postgres, PostgresSink, PostgresSource};
use whitewater_connect::{FeedSink, FeedSource, Flow, params};

use crate::fixture::*;
use crate::kill::{Victim, from_file, kill_and_restart, padded_numbers};

const VARIABLE: &str = "WHITEWATER_TEST_POSTGRES";

/// A schema of its own for one test, whose connections all go by its name.
pub struct Database {
    pub name: String,
    pub admin: Client,
    pub postgres: Postgres,
}

pub fn config_of(name: &str) -> tokio_postgres::Config {
    let text = std::env::var(VARIABLE)
        .unwrap_or_else(|_| panic!("set {VARIABLE} to a scratch server's connection string"));
    let mut config: tokio_postgres::Config = text.parse().unwrap();
    config
        .application_name(name)
        .options(format!("-c search_path={name}"));
    config
}

impl Database {
    pub async fn with(tables: &str) -> Self {
        let name = format!("test_{}", Uuid::new_v4().simple());
        let (admin, connection) = config_of(&name).connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        let script = format!("CREATE SCHEMA {name}; {tables}");
        admin.batch_execute(&script).await.unwrap();
        let postgres = Postgres::with_tls(config_of(&name), NoTls);
        Self {
            name,
            admin,
            postgres,
        }
    }

    pub async fn column(&self, sql: &str) -> Vec<i64> {
        let rows = self.admin.query(sql, &[]).await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }

    pub async fn numbers(&self) -> Vec<i64> {
        self.column("SELECT n FROM t ORDER BY n").await
    }

    /// Ends this test's other connections.
    pub async fn cut(&self) {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                   WHERE application_name = $1 AND pid <> pg_backend_pid()";
        assert!(self.admin.execute(sql, &[&self.name]).await.unwrap() > 0);
    }

    pub async fn execute(&self, sql: &str) {
        self.admin.batch_execute(sql).await.unwrap();
    }

    /// Another connection, with a transaction that has run `sql` and stays open.
    pub async fn begin(&self, sql: &str) -> Client {
        let (client, connection) = config_of(&self.name).connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        client
            .batch_execute(&format!("BEGIN; {sql}"))
            .await
            .unwrap();
        client
    }

    pub fn sink<K>(&self, sql: &str) -> PostgresSink<K, u32> {
        PostgresSink::new(&self.postgres, sql, |n| params![i64::from(n.value)])
    }

    pub fn source(&self, sql: &str) -> PostgresSource<String> {
        PostgresSource::new(&self.postgres, sql, |row| row.try_get(0))
    }
}

pub const INSERT: &str = "INSERT INTO t (n) VALUES ($1)";

#[tokio::test]
async fn file_to_feed_to_transforms_to_table_survives_kills() {
    if let Some(victim) = Victim::this_process() {
        let database = Postgres::with_tls(config_of(victim.setting("schema")), NoTls);
        let load = |numbers: Flow<u32, u32>| {
            let kept = numbers
                .filter(|n| n.value % 7 != 0)
                .split_by_key(2)
                .into_iter();
            let square = async |_, n| Ok::<_, Infallible>((i64::from(n), i64::from(n).pow(2)));
            let squares = kept.map(|branch| branch.map_by_key(4, square));
            squares.reduce(Flow::merge).unwrap().sink(PostgresSink::new(
                &database,
                "INSERT INTO t VALUES ($1, $2) ON CONFLICT (n) DO UPDATE SET square = $2",
                |event| {
                    let (n, square): (i64, i64) = event.value;
                    params![n, square]
                },
            ));
        };
        return victim
            .play(|pipeline| from_file(&victim, pipeline), load)
            .await;
    }
    let database = Database::with("CREATE TABLE t (n int8 PRIMARY KEY, square int8)").await;
    let scratch = padded_numbers(5000);
    let input = scratch.path("in").display().to_string();
    kill_and_restart(5000, &[("in", &input), ("schema", &database.name)]).await;

    let rows = database.column("SELECT n FROM t WHERE square = n * n ORDER BY n");
    assert_eq!(rows.await, Vec::from_iter((0..5000).filter(|n| n % 7 != 0)));
}

#[tokio::test]
async fn a_batch_is_one_transaction_and_goes_when_full_or_late() {
    let database = Database::with("CREATE TABLE t (n int8)").await;
    let (scratch, full) = (Scratch::with_lines(0..25), pipeline());
    let sink = database
        .sink(INSERT)
        .batch_size(10)
        .batch_timeout(Duration::MAX);
    full.source(scratch.numbers()).sink(sink);
    run(full).await.unwrap();
    let sizes = database.column("SELECT count(*) FROM t GROUP BY xmin::text ORDER BY min(n)");
    assert_eq!(sizes.await, [10, 10, 5]);

    // Events that keep coming leave no lull, so only the timeout can end a batch.
    let (scratch, late) = (Scratch::with_lines(0..200), pipeline());
    let trickle = late.source(scratch.numbers()).map_async(1, async |n| {
        tokio::time::sleep(MILLISECOND).await;
        Ok::<_, BoxError>(n + 100)
    });
    trickle.sink(database.sink(INSERT));
    run(late).await.unwrap();
    let sizes = database
        .column("SELECT count(*) FROM t WHERE n >= 100 GROUP BY xmin::text")
        .await;
    assert_eq!(sizes.iter().sum::<i64>(), 200);
    assert!(sizes.len() > 1, "{sizes:?}");
}

#[tokio::test]
async fn a_source_that_waits_for_the_sink_does_not_wait_out_its_timeout() {
    let (shop, database) = (
        Shop::start().await,
        Database::with("CREATE TABLE t (n int8)").await,
    );
    let patient = || {
        database
            .sink(INSERT)
            .batch_size(usize::MAX)
            .batch_timeout(Duration::MAX)
    };
    let feed = shop
        .feed_of("shop.in", 0..1000)
        .await
        .rebind::<String, u32>();
    let idle = shop.feed("shop.idle").await.rebind::<String, u32>();
    for source in [
        FeedSource::reader(&feed, "r"),
        FeedSource::subscription(&feed, "s"),
    ] {
        let bounded = pipeline();
        bounded
            .source(source.until_caught_up())
            .key_by(|_| ())
            .sink(patient());
        assert_eq!(run(bounded).await.unwrap().events, 1000);
    }

    // This file fills its window, and then ends while its flow goes on.
    let large = Scratch::with_lines((0..20).map(|n| format!("{n}{}", " ".repeat(1 << 20))));
    let merged = pipeline();
    let endless = merged.source(FeedSource::reader(&idle, "r")).key_by(|_| ());
    merged
        .source(large.numbers())
        .merge(endless)
        .sink(patient());
    let (handle, running) = (merged.handle(), tokio::spawn(run(merged)));
    eventually("the file's rows", async || handle.summary().events == 20).await;
    handle.stop();
    running.await.unwrap().unwrap();
    assert_eq!(database.numbers().await.len(), 2020);
}

#[tokio::test]
async fn statements_run_in_order_and_text_stays_text() {
    let database = Database::with("CREATE TABLE t (n bigserial, line text)").await;
    let lines: Vec<_> = (0..1500)
        .map(|n| format!("{n}'); DROP TABLE t; -- $1 \\ é"))
        .collect();
    let (scratch, pipeline) = (Scratch::with_lines(&lines), pipeline());
    let sql = "INSERT INTO t (line) VALUES ($1)";
    let sink = PostgresSink::new(&database.postgres, sql, |line| params![&line.value]);
    pipeline.source(scratch.text()).sink(sink);
    run(pipeline).await.unwrap();
    let read_back = drain(database.source("SELECT line FROM t ORDER BY n")).await;
    assert_eq!(read_back.unwrap(), lines);
}

#[tokio::test]
async fn a_refused_row_is_found_even_if_only_the_commit_fails() {
    for table in [
        "CREATE TABLE t (n int8 CHECK (n % 10 <> 3))",
        "CREATE TABLE known AS SELECT n FROM generate_series(0::int8, 99) n WHERE n % 10 <> 3;
         ALTER TABLE known ADD UNIQUE (n);
         CREATE TABLE t (n int8 REFERENCES known (n) DEFERRABLE INITIALLY DEFERRED)",
    ] {
        let (database, scratch) = (Database::with(table).await, Scratch::with_lines(0..40));
        let stopping = pipeline();
        stopping
            .source(scratch.numbers())
            .sink(database.sink(INSERT));
        assert_mentions(&failure(stopping).await, &["/in:4", "SQLSTATE 23"]);
        assert_eq!(database.numbers().await, [0, 1, 2]);

        let skipping = pipeline().skip_bad_events();
        skipping
            .source(scratch.numbers())
            .sink(database.sink(INSERT));
        assert_eq!(run(skipping).await.unwrap().bad_events, 4);
        let good = (0..40).filter(|n| n % 10 != 3);
        assert_eq!(database.numbers().await, Vec::from_iter(good));
    }
}

#[tokio::test]
async fn a_mistake_in_the_statement_is_never_skipped_as_a_bad_event() {
    let database = Database::with("CREATE TABLE t (n int8, small int4)").await;
    let scratch = Scratch::with_lines([1]);
    for (sql, mention) in [
        (
            "INSERT INTO missing VALUES ($1)",
            "\"missing\" does not exist",
        ),
        ("INSERT INTO t (small) VALUES ($1)", "`int4`"),
        (
            "INSERT INTO t VALUES ($1, $2)",
            "takes 2 parameters, and was given 1",
        ),
    ] {
        let writing = pipeline().skip_bad_events();
        writing.source(scratch.numbers()).sink(database.sink(sql));
        assert_mentions(&failure(writing).await, &[mention]);

        let looking = pipeline().skip_bad_events();
        let join = |n, _| Ok::<u32, BoxError>(n);
        (looking.source(scratch.numbers()))
            .lookup(
                &database.postgres,
                sql,
                |n| params![i64::from(n.value)],
                join,
            )
            .discard();
        assert_mentions(&failure(looking).await, &[mention]);
    }
    assert_eq!(scratch.rest().await, [1]);
}

#[tokio::test]
async fn a_lookup_and_a_sink_outlast_lost_connections() {
    let (shop, database) = (
        Shop::start().await,
        Database::with("CREATE TABLE t (n int8)").await,
    );
    let feed = shop
        .feed_of("shop.in", [2, 0])
        .await
        .rebind::<String, u32>();
    let (pipeline, errors) = watched_pipeline();
    (pipeline.source(FeedSource::reader(&feed, "r")))
        .lookup(
            &database.postgres,
            "SELECT generate_series(1, $1::int8)",
            |n| params![i64::from(n.value)],
            |n, rows| {
                let scaled = rows
                    .iter()
                    .map(|row| Ok(n * 10 + row.try_get::<_, i64>(0)? as u32));
                scaled.collect::<Result<Vec<_>, BoxError>>()
            },
        )
        .flat_map(|numbers| numbers)
        .sink(database.sink(INSERT));
    let (handle, running) = (pipeline.handle(), tokio::spawn(run(pipeline)));
    eventually("the first rows", async || handle.summary().events == 2).await;

    database.cut().await;
    let ended = "SELECT count(*) FROM pg_stat_activity WHERE application_name = current_schema";
    eventually("the cut", async || database.column(ended).await == [1]).await;
    shop.feed_of("shop.in", [3]).await;
    eventually("the later rows", async || handle.summary().events == 3).await;
    handle.stop();
    running.await.unwrap().unwrap();
    assert_eq!(database.numbers().await, [21, 22, 31, 32, 33]);
    assert_mentions(&errors.get().concat(), &["PostgreSQL"]);
}

#[tokio::test]
async fn a_server_that_is_not_up_yet_is_waited_for() {
    let reserved = tokio::net::TcpSocket::new_v4().unwrap();
    reserved.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let port = reserved.local_addr().unwrap().port();
    let down = Postgres::new(&format!(
        "host=127.0.0.1 port={port} user=u password=hunter2"
    ));
    let (scratch, (pipeline, errors)) = (Scratch::with_lines([1]), watched_pipeline());
    let sink = PostgresSink::new(&down.unwrap(), INSERT, |n| params![n.value]);
    pipeline.source(scratch.numbers()).sink(sink);
    let running = tokio::spawn(run(pipeline));
    eventually("three tries", async || errors.len() >= 3).await;
    assert!(!running.is_finished());
    assert_mentions(&errors.get()[0], &["error connecting to server"]);
    assert!(!errors.get().concat().contains("hunter2"));
}

pub async fn copy(source: PostgresSource<String>, shop: &Shop) -> Vec<String> {
    let (feed, pipeline) = (shop.feed("shop.rows").await, pipeline());
    let rows = pipeline.source(source).key_by(|_| "k".to_owned());
    rows.sink(FeedSink::new(&feed));
    run(pipeline).await.unwrap();
    shop.payloads("shop.rows")
}

#[tokio::test]
async fn equal_rows_are_all_kept_and_a_replay_writes_none_twice() {
    let (shop, database) = (Shop::start().await, Database::with("").await);
    let rows = |count: i32| {
        let source = database.source("SELECT 'same' FROM generate_series(1, $1)");
        source.params(params![count])
    };
    assert_eq!(copy(rows(3), &shop).await.len(), 3);
    assert_eq!(copy(rows(3), &shop).await.len(), 3);
    assert_eq!(copy(rows(2), &shop).await.len(), 5);
}

#[tokio::test]
async fn identified_rows_are_recognised_in_any_order() {
    let (shop, database) = (Shop::start().await, Database::with("").await);
    let rows = |values: &str, id: &str| {
        let sql = format!("SELECT * FROM (VALUES {values}) AS t (name, id)");
        database.source(&sql).identified_by([id])
    };
    copy(rows("('a', 1), ('b', 2)", "id"), &shop).await;
    let stored = copy(rows("('b', 2), ('c', 3), ('a', 1)", "id"), &shop).await;
    assert_eq!(stored, ["a", "b", "c"]);

    let error = drain(rows("('a', 1)", "idd")).await.unwrap_err();
    assert_mentions(&error.to_string(), &["no column `idd`"]);
}

#[tokio::test]
async fn a_query_that_is_cut_off_is_replayed() {
    let database = Database::with("CREATE SEQUENCE calls").await;
    let sql = "SELECT n::text || repeat(' ', 1000),
                      CASE WHEN nextval('calls') = 50 THEN pg_terminate_backend(pg_backend_pid()) END
               FROM generate_series(0, 99) n";
    let stored = copy(database.source(sql), &Shop::start().await).await;
    assert_eq!(
        Vec::from_iter(stored.iter().map(|n| n.trim())),
        texts(0..100)
    );
    assert!(database.column("SELECT last_value FROM calls").await[0] >= 150);
}

#[tokio::test]
async fn a_bad_row_is_dead_lettered_as_a_binary_tuple() {
    let (shop, database) = (Shop::start().await, Database::with("").await);
    let pipeline = pipeline().dead_letter(&shop.feed("shop.bad").await);
    let rows = database.source("VALUES ('a', 'b'), (NULL, 'cd')");
    pipeline.source(rows).discard();
    run(pipeline).await.unwrap();
    let letter = &shop.cluster.records("shop.bad").unwrap()[0];
    assert_eq!(letter.metadata["dead_letter.origin"], "row 2 of the query");
    assert_eq!(letter.payload, b"\0\x02\xFF\xFF\xFF\xFF\0\0\0\x02cd"[..]);
}

#[tokio::test]
async fn a_query_that_is_cancelled_is_not_tried_for_ever() {
    let database = Database::with("").await;
    let sql = "SELECT pg_cancel_backend(pg_backend_pid())::text, pg_sleep(30)";
    let error = drain(database.source(sql)).await.unwrap_err();
    assert_mentions(&error.to_string(), &["SQLSTATE 57014"]);
}
