//! Cron schedules, on a clock that begins at the epoch.

use serde_json::{Value, json};
use whitewater_workflow::{Handlers, Node, Schedule};

use crate::support::*;

async fn times(world: &World) -> Vec<String> {
    let instances = all(world.flows.list()).await.into_iter();
    let time = |context: Value| context["scheduled_at"].as_str().unwrap().to_owned();
    let mut times = Vec::from_iter(instances.map(|instance| time(instance.context().unwrap())));
    times.sort();
    times
}

#[tokio::test]
async fn each_time_starts_once_however_late_and_however_many_the_workers() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    let hourly = Schedule::new("hourly", "0 * * * *", "w")
        .context(&json!({"n": 1}))
        .unwrap();
    world.flows.schedule(&hourly).await.unwrap();
    world.advance(2 * HOUR + ms(90_500));
    // A replica that restarts loses none of the times that were missed.
    world.flows.schedule(&hourly).await.unwrap();
    let mut workers = Vec::new();
    for _ in 0..2 {
        let flows = world.join(world.cluster.client()).await;
        let worker = flows.worker(Handlers::new("w").effect("a", async |_: Value, _| Ok(())));
        workers.push(worker.poll_interval(ms(10)).start().await.unwrap());
    }
    world.advance(HOUR - ms(90_500));
    let next = async || {
        world.flows.schedules().await.unwrap()[0]
            .next
            .unwrap()
            .as_nanos()
    };
    until(async || next().await == 4 * 3_600_000_000_000).await;
    assert_eq!(
        times(&world).await,
        [1, 2, 3].map(|hour| format!("1970-01-01T0{hour}:00:00Z"))
    );
    let id = world.flows.correlated("w", "hourly@1970-01-01T03:00:00Z");
    assert_eq!(world.result(id).await.1["n"], 1);

    assert!(world.flows.unschedule("hourly").await.unwrap());
    world.advance(HOUR);
    world.poll("none").await;
    assert_eq!(times(&world).await.len(), 3);
}

#[tokio::test]
async fn a_local_time_follows_the_clocks_and_missed_times_can_be_skipped() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    let daily = Schedule::new("daily", "30 2 * * *", "w").time_zone("America/New_York");
    world.flows.schedule(&daily.skip_missed()).await.unwrap();
    // The clocks there went forward at 02:00 on 26 April 1970.
    for days in [115, 1, 1] {
        world.advance(days * 24 * HOUR);
        world.poll("none").await;
    }
    assert_eq!(
        times(&world).await,
        [
            "1970-04-25T07:30:00Z",
            "1970-04-26T07:00:00Z",
            "1970-04-27T06:30:00Z"
        ]
    );
}

#[tokio::test]
async fn a_bad_schedule_is_refused_with_its_cause() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    let every_minute = |name: &str| Schedule::new(name, "* * * * *", "w");
    let large = |name| {
        every_minute(name)
            .context(&json!({"a": "x".repeat(30_000)}))
            .unwrap()
    };
    world.flows.schedule(&large("first")).await.unwrap();
    for (schedule, cause) in [
        (
            Schedule::new("s", "61 * * * *", "w"),
            "`61 * * * *` is not valid",
        ),
        (
            Schedule::new("s", "0 0 30 2 *", "w"),
            "names no time to come",
        ),
        (
            Schedule::new("s", "* * * * *", "x"),
            "`x` is not registered",
        ),
        (
            every_minute("s").time_zone("Europe/Atlantis"),
            "Europe/Atlantis",
        ),
        (every_minute(""), "name is empty"),
        (large("second"), "the limit is 48000"),
    ] {
        let refusal = world
            .flows
            .schedule(&schedule)
            .await
            .unwrap_err()
            .to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(world.flows.schedules().await.unwrap().len(), 1);
}

#[tokio::test]
async fn an_old_replica_does_not_roll_a_schedule_back() {
    let world = World::new().await;
    world.register("w", [Node::effect("a")]).await;
    let [old, new] = ["30 6 * * *", "30 7 * * *"].map(|cron| Schedule::new("s", cron, "w"));
    for schedule in [&old, &new, &old] {
        world.flows.schedule(schedule).await.unwrap();
    }
    assert_eq!(world.flows.schedules().await.unwrap()[0].cron, new.cron);
    world.flows.unschedule("s").await.unwrap();
    world.flows.schedule(&old).await.unwrap();
    assert_eq!(world.flows.schedules().await.unwrap()[0].cron, old.cron);
}
