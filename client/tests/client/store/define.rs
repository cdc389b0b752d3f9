use whitewater_client::NamedKey;

use super::*;

#[tokio::test]
async fn declaring_takes_the_named_keys_from_the_struct_and_can_be_repeated() {
    let (cluster, users) = start::<User>(awkward()).await;
    handle::<User>(&cluster.client()).declare().await.unwrap();
    let keys = users.describe().await.unwrap().named_keys;
    let keys: Vec<_> = keys
        .iter()
        .map(|key| (key.name.as_str(), key.unique))
        .collect();
    assert_eq!(keys, [("age", false), ("email", true)]);
}

#[tokio::test]
async fn another_definition_or_a_dropped_name_is_refused() {
    let (cluster, users) = start::<User>(awkward()).await;
    assert!(fails(users.raw().declare().await, "[age, email unique], not []").is_conflict());

    let twice = users.with_named_key(NamedKey::new("age", false), |user| Some(user.age));
    fails(twice.declare().await, "`age` is declared twice");

    cluster
        .client()
        .admin()
        .wcl("DROP STATESTORE shop.rows")
        .await
        .unwrap();
    fails(users.declare().await, "was dropped");
}
