//! `Timestamp` in messages, and beside other crates' times.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use whitewater_client::{Timestamp, WwCodec};
use whitewater_testkit::Cluster;

use crate::store::fails;

#[test]
fn a_timestamp_shows_as_rfc_3339() {
    for (nanos, shown) in [
        (0, "1970-01-01T00:00:00Z"),
        (-1, "1969-12-31T23:59:59.999999999Z"),
        (951_782_400_250_000_000, "2000-02-29T00:00:00.250Z"),
        (4_107_542_400_000_000_000, "2100-03-01T00:00:00Z"),
        (i64::MIN, "1677-09-21T00:12:43.145224192Z"),
        (i64::MAX, "2262-04-11T23:47:16.854775807Z"),
    ] {
        assert_eq!(Timestamp::from_nanos(nanos).to_string(), shown);
    }
}

#[tokio::test]
async fn a_time_that_a_named_key_cannot_hold_is_refused_and_still_bounds_a_range() {
    #[derive(Serialize, Deserialize, WwCodec)]
    struct Lease(#[ww(index = "ends")] SystemTime);

    let cluster = Cluster::start().await.unwrap();
    let leases = cluster.client().store::<u8, Lease>("shop.leases").unwrap();
    leases.declare().await.unwrap();
    let never = UNIX_EPOCH + Duration::from_secs(1 << 37);
    fails(leases.put(1, &Lease(never)).await, "1677 to 2262");
    leases.put(2, &Lease(UNIX_EPOCH)).await.unwrap();
    let ending = leases.get_by(Lease::BY_ENDS).range(..never).fetch().await;
    assert_eq!(ending.unwrap().rows.len(), 1);
}

#[cfg(all(feature = "chrono", feature = "jiff", feature = "time"))]
#[test]
fn other_crates_times_convert_and_are_named_keys() {
    use proptest::prelude::any;
    use whitewater_client::Value;

    #[derive(Serialize, Deserialize, WwCodec)]
    struct Times {
        #[serde(skip)]
        #[ww(index, event_time)]
        a: Option<chrono::DateTime<chrono::Utc>>,
        #[serde(skip)]
        #[ww(unique)]
        b: Option<jiff::Timestamp>,
        #[serde(skip)]
        #[ww(index)]
        c: Option<time::OffsetDateTime>,
    }
    let check = |nanos| {
        let time = Timestamp::from_nanos(nanos);
        let (a, b, c) = (time.into(), time.into(), time.into());
        let times = Times {
            a: Some(a),
            b: Some(b),
            c: Some(c),
        };
        assert_eq!(times.named_values(), vec![Value::I64(nanos); 3]);
        assert_eq!(times.event_time().unwrap(), Some(time));
        assert_eq!([a.try_into(), b.try_into(), c.try_into()], [Ok(time); 3]);
        assert_eq!(time.to_string().parse().ok(), Some(b));
    };
    [i64::MIN, -1, 0, i64::MAX].into_iter().for_each(check);
    super::for_all(2000, any::<i64>(), check);
    let far = Timestamp::try_from(jiff::Timestamp::MIN).unwrap_err();
    assert_eq!(far.nearest(), Timestamp::from_nanos(i64::MIN));
    assert!(Timestamp::try_from(chrono::DateTime::<chrono::Utc>::MAX_UTC).is_err());
}
