//! Keys, roles and grants.

use std::time::Duration;

use serde_json::json;

use crate::raw::{APPEND, Http, keys, record, shop};

const INVALID: &str = "invalid Admin API key";

fn issue(name: &str) -> String {
    format!(
        "ISSUE API KEY {name} ROLE app DIGEST {}",
        blake3::hash(name.as_bytes())
    )
}

/// Requests with a key whose Role `app` has what `grants` give it.
async fn caller(admin: &Http, grants: &str) -> Http {
    admin
        .wcl(&format!("CREATE ROLE app; {}; {grants}", issue("secret")))
        .await
        .ok();
    admin.key("secret")
}

#[tokio::test]
async fn a_missing_key_and_a_wrong_one_are_told_apart() {
    let (cluster, http) = shop().await;
    for header in ["", "Bearer ", &format!("bearer {}", cluster.api_key())] {
        http.header("authorization", header)
            .history("")
            .await
            .refused(401, "missing Bearer API key");
    }
    let stranger = http.key("wrong");
    stranger
        .get("/v1/feeds/records?feed=none")
        .await
        .refused(401, INVALID);
    stranger.wcl("nonsense").await.refused(401, INVALID);
    stranger
        .post(APPEND, &record("k", "a"))
        .await
        .refused(401, INVALID);
    stranger
        .reader("fetch", json!({}))
        .await
        .refused(401, INVALID);
    stranger
        .get("/v1/admin/control-plane")
        .await
        .refused(401, INVALID);
}

#[tokio::test]
async fn records_need_read_or_write_on_their_feed() {
    let (_cluster, admin) = shop().await;
    let app = caller(&admin, "GRANT WRITE ON NAMESPACE shop.orders TO ROLE app").await;
    app.fill(0..1).await;
    app.history("").await.refused(401, INVALID);
    app.reader("open", json!({ "capacity": 1 }))
        .await
        .refused(401, INVALID);

    admin.wcl("GRANT READ ON NAMESPACE shop.* TO ROLE app; REVOKE WRITE ON NAMESPACE shop.orders FROM ROLE app").await.ok();
    app.reader("open", json!({ "capacity": 1 })).await.ok();
    app.batch(&[record("k", "a")]).await.refused(401, INVALID);
    app.get("/v1/feeds/records?feed=shopping.orders")
        .await
        .refused(401, INVALID);
}

#[tokio::test]
async fn manage_implies_the_rest_and_a_deny_wins() {
    let (_cluster, admin) = shop().await;
    let app = caller(
        &admin,
        "GRANT MANAGE ON NAMESPACE * TO ROLE app; DENY READ ON NAMESPACE shop.orders TO ROLE app",
    )
    .await;
    app.wcl("CREATE DOMAIN other").await.ok();
    app.fill(0..1).await;
    app.history("").await.refused(401, INVALID);
    let explained = admin
        .data("EXPLAIN ACCESS FOR ROLE app ACTION READ ON FEED shop.orders")
        .await;
    assert_eq!(
        keys(&explained),
        "action allowed default feed matched_denies matched_grants role"
    );
    assert_eq!(explained["allowed"], false);
    assert_eq!(explained["matched_denies"][0]["namespace"], "shop.orders");

    admin
        .wcl("REVOKE DENY READ ON NAMESPACE shop.orders FROM ROLE app")
        .await
        .ok();
    assert_eq!(app.stored().await, "0");
}

#[tokio::test]
async fn a_domains_manager_cannot_open_sessions_or_show() {
    let (_cluster, admin) = shop().await;
    let app = caller(&admin, "GRANT MANAGE ON NAMESPACE shop.* TO ROLE app").await;
    let own = "CREATE FEED shop.more; CREATE WRITER shop.w TO shop.more; SET SCHEMA ON DOMAIN shop KEY TEXT;
               DESCRIBE FEED shop.more; DROP WRITER shop.w";
    app.wcl(own).await.ok();
    for statement in [
        "OPEN WRITER SESSION w",
        "SHOW FEEDS",
        "CREATE DOMAIN shop.inner",
        "CREATE ROLE shop.role",
        "GET INDEX shop.any EQ 1",
        "CREATE READER outside FROM shop.orders",
        "RENAME FEED shop.more TO other.more",
        "CREATE FEED shop.never; DESCRIBE WRITER w",
    ] {
        app.wcl(statement).await.refused(401, INVALID);
    }
    admin
        .wcl("DESCRIBE FEED shop.never")
        .await
        .refused(400, "resource not found");
}

#[tokio::test]
async fn grants_are_unique_and_revoked_action_by_action() {
    let (_cluster, admin) = shop().await;
    let grant = "GRANT READ, WRITE ON NAMESPACE shop.* TO ROLE app";
    caller(&admin, grant).await;
    admin
        .wcl(grant)
        .await
        .refused(400, "resource already exists: ");
    admin
        .wcl("GRANT READ ON NAMESPACE sh* TO ROLE app")
        .await
        .refused(400, "invalid name: sh*");
    let revoke = "REVOKE READ ON NAMESPACE shop.* FROM ROLE app";
    let expected = json!({
        "role": "app", "namespace": "shop.*", "effect": "allow", "actions_revoked": ["read"], "grants_changed": 1,
    });
    assert_eq!(admin.data(revoke).await, expected);
    admin.wcl(revoke).await.refused(400, "resource not found: ");
    assert_eq!(
        admin.data("SHOW GRANTS").await[0]["actions"],
        json!(["write"])
    );
    assert_eq!(admin.data("DROP ROLE app; SHOW GRANTS").await, json!([]));
}

#[tokio::test]
async fn keys_expire_and_are_revoked() {
    let (cluster, admin) = shop().await;
    let app = caller(&admin, "GRANT READ ON NAMESPACE * TO ROLE app").await;
    let in_an_hour = cluster.clock().now_ns() + 3_600_000_000_000;
    let brief = admin
        .data(&format!("{} EXPIRES AT {in_an_hour}", issue("brief")))
        .await;
    assert_eq!(
        keys(&brief),
        "created_at_ns digest expires_at_ns key_id name revoked_at_ns role_id status"
    );
    admin.key("brief").history("").await.ok();
    cluster.clock().advance(Duration::from_secs(3600));
    admin.key("brief").history("").await.refused(401, INVALID);

    admin.wcl(&issue("secret")).await.ok();
    admin
        .wcl(&issue("brief"))
        .await
        .refused(400, "resource already exists: ");
    admin
        .wcl(&format!("{} EXPIRES AT 5", issue("past")))
        .await
        .refused(400, "future");
    admin
        .wcl("ISSUE API KEY short ROLE app DIGEST 00")
        .await
        .refused(400, "digest");
    assert!(admin.data("REVOKE API KEY secret").await["revoked_at_ns"].is_i64());
    app.history("").await.refused(401, INVALID);
    admin.wcl(&issue("secret")).await.ok();
    app.history("").await.ok();

    let listed = admin.data("SHOW API KEYS").await;
    let revoked = listed
        .as_array()
        .unwrap()
        .iter()
        .find(|key| key["status"] == "dropped")
        .unwrap();
    assert_eq!(
        crate::raw::keys(revoked),
        "created_at_ns digest_prefix expires_at_ns key_id name revoked_at_ns role status"
    );
    assert_eq!(revoked["role"], "app");
    assert_eq!(
        revoked["digest_prefix"],
        blake3::hash(b"secret").to_hex()[..16]
    );
}
