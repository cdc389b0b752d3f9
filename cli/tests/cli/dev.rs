//! `ww dev`.

use whitewater_testkit::DEVELOPMENT_API_KEY;

use crate::support::{assert_ran, finish, lines_of, next_line, ww};

#[cfg(unix)]
#[tokio::test]
async fn it_serves_until_a_signal() {
    for signal in ["INT", "TERM"] {
        let mut dev = ww(&["dev", "--port", "0"]).spawn();
        let mut lines = lines_of(&mut dev);
        let first = next_line(&mut lines).await;
        let endpoints = first.strip_prefix("WHITEWATER_ENDPOINTS=").unwrap();
        assert_eq!(endpoints.split(',').count(), 3);
        assert_eq!(
            next_line(&mut lines).await,
            format!("WHITEWATER_API_KEY={DEVELOPMENT_API_KEY}")
        );
        ww(&[
            "wcl",
            "CREATE DOMAIN shop",
            "--endpoints",
            endpoints,
            "--api-key",
            DEVELOPMENT_API_KEY,
        ])
        .run()
        .await
        .clean();
        crate::support::signal(&dev, signal).await;
        finish(dev).await.clean();
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_key_of_your_own_is_not_printed() {
    let mut dev = ww(&["dev", "--port", "0"])
        .env("WHITEWATER_DEV_API_KEY", "my-own")
        .spawn();
    let mut lines = lines_of(&mut dev);
    let endpoints = next_line(&mut lines)
        .await
        .replace("WHITEWATER_ENDPOINTS=", "");
    for (key, status) in [("my-own", 0), (DEVELOPMENT_API_KEY, 2)] {
        let ran = ww(&[
            "wcl",
            "SHOW FEEDS",
            "--endpoints",
            &endpoints,
            "--api-key",
            key,
        ])
        .run()
        .await;
        assert_eq!(ran.status, Some(status));
    }
    crate::support::signal(&dev, "TERM").await;
    assert!(!finish(dev).await.stderr.contains("my-own"));
    assert_eq!(lines.next_line().await.unwrap(), None);
}

#[tokio::test]
async fn a_taken_port_is_an_error() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    assert_ran!(
        ww(&[
            "dev",
            "--port",
            &taken.local_addr().unwrap().port().to_string()
        ])
        .run()
        .await
    );
}
