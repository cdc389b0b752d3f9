use whitewater_client::wire::Action;
use whitewater_client::{Bytes, ErrorKind};
use whitewater_testkit::Fault;

use super::*;

#[tokio::test]
async fn losing_a_unique_key_is_an_error_that_names_the_holder() {
    let (_cluster, users) = start::<User>(awkward().lagging_replica(2, FOR_EVER)).await;
    users.save(&user("ann", Some("a@x"), 1)).await.unwrap();
    users.save(&user("ann", Some("a@x"), 2)).await.unwrap();
    let bob = user("bob", None, 3);
    users.save(&bob).await.unwrap();
    users.save(&user("cy", None, 4)).await.unwrap();

    for id in ["bob", "new"] {
        let error = fails(
            users.save(&user(id, Some("a@x"), 9)).await,
            "`ann` holds that value of the unique key `email`",
        );
        assert!(error.is_conflict() && !error.is_ambiguous());
    }
    assert_eq!(users.find("bob").await.unwrap(), Some(bob));

    users.delete("ann").await.unwrap();
    users.save(&user("bob", Some("a@x"), 5)).await.unwrap();
    assert_eq!(
        keys(&users.find_by(User::BY_EMAIL, "a@x").await.unwrap()),
        ["bob"]
    );
}

#[tokio::test]
async fn a_handle_that_does_not_know_the_key_is_unique_is_told_too() {
    let (cluster, users) = start::<User>(awkward()).await;
    users.save(&user("ann", Some("a@x"), 1)).await.unwrap();
    let raw = handle::<Bytes>(&cluster.client());
    fails(
        raw.write()
            .named("email", "a@x")
            .put("bob", &Bytes::new())
            .await,
        "`ann` holds",
    );
}

#[tokio::test]
async fn a_row_overwritten_before_the_check_is_unknown_but_not_by_the_same_client() {
    let (cluster, users) = start::<User>(awkward()).await;
    let (first, second) = (user("ann", Some("a@x"), 1), user("ann", Some("b@x"), 2));
    tokio::try_join!(users.save(&first), users.save(&second)).unwrap();

    let check = cluster
        .inject(Fault::delay_request(FOR_EVER).on(LOOKUP).once())
        .unwrap();
    let overwrite = async {
        check.wait_for_hits(1).await;
        handle::<User>(&cluster.client())
            .save(&second)
            .await
            .unwrap();
        check.clear();
    };
    let (result, ()) = tokio::join!(users.save(&first), overwrite);
    assert_eq!(fails(result, "written again").kind(), ErrorKind::Ambiguous);
}

#[tokio::test]
async fn a_key_that_may_not_describe_the_store_is_told_too() {
    let (cluster, users) = start::<User>(awkward()).await;
    users.save(&user("ann", Some("a@x"), 1)).await.unwrap();
    let admin = users.client().admin();
    admin.role("app").declare().await.unwrap();
    admin
        .grant("app", &[Action::Read, Action::Write], "shop.rows")
        .await
        .unwrap();
    let key = admin.api_key("app", "app").issue().await.unwrap();
    let client = cluster
        .client_builder()
        .api_key(key.secret())
        .build()
        .unwrap();

    let (raw, empty) = (handle::<Bytes>(&client), Bytes::new());
    raw.write().named("age", 1).put("cy", &empty).await.unwrap();
    let lost = raw.write().named("email", "a@x").put("bob", &empty).await;
    assert!(fails(lost, "changed nothing").is_conflict());
}

#[tokio::test]
async fn a_name_that_passes_to_another_store_brings_its_unique_keys() {
    let cluster = awkward().start().await.unwrap();
    let (raw, empty) = (handle::<Bytes>(&cluster.client()), Bytes::new());
    let wcl = async |script| raw.client().admin().wcl(script).await.unwrap();
    let put = async |key: &str| raw.write().named("email", "a@x").put(key, &empty).await;
    wcl("CREATE DOMAIN shop; DEFINE STATESTORE shop.rows KEYS email").await;
    put("ann").await.unwrap();
    put("bob").await.unwrap();

    wcl("RENAME STATESTORE shop.rows TO shop.old; DEFINE STATESTORE shop.rows KEYS email UNIQUE")
        .await;
    put("ann").await.unwrap();
    fails(put("bob").await, "`ann` holds");
}

#[tokio::test]
async fn a_delete_does_not_overtake_a_handles_first_put() {
    let (cluster, _) = start::<User>(awkward()).await;
    let (users, ann) = (
        handle::<User>(&cluster.client()),
        user("ann", Some("a@x"), 1),
    );
    tokio::try_join!(users.save(&ann), users.delete("ann")).unwrap();
    assert_eq!(users.find("ann").await.unwrap(), None);
}
