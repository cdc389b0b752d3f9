//! HTTPS, through a proxy in front of the embedded cluster.

use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use whitewater_client::{Client, ErrorKind, wire};
use whitewater_testkit::Cluster;

fn certificate() -> rcgen::CertifiedKey<rcgen::KeyPair> {
    rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap()
}

/// The proxy's URL, and its certificate as PEM.
async fn proxy(cluster: &Cluster) -> (String, String) {
    let rcgen::CertifiedKey { cert, signing_key } = certificate();
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![cert.der().clone()], signing_key.into());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let node = cluster.endpoints()[0].replace("http://", "");
    tokio::spawn(async move {
        loop {
            let handshake = acceptor.accept(listener.accept().await.unwrap().0);
            let mut node = TcpStream::connect(&node).await.unwrap();
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut node).await
            });
        }
    });
    (url, cert.pem())
}

#[tokio::test]
async fn only_the_given_authority_is_trusted() {
    let cluster = Cluster::start().await.unwrap();
    let (url, pem) = proxy(&cluster).await;
    let show_feeds = async |trusted: String| {
        let settings = Client::builder().endpoints([&url]);
        let settings = settings.api_key(cluster.api_key()).ca_certificates(trusted);
        let request = wire::AdminWcl::new("SHOW FEEDS");
        settings.build()?.request(&request).once().send().await
    };

    let refused = show_feeds(certificate().cert.pem()).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Transport);
    assert!(
        format!("{refused:?}").contains("certificate"),
        "{refused:?}"
    );
    assert!(!refused.is_ambiguous());
    assert_eq!(cluster.request_count("admin.wcl").unwrap(), 0);

    show_feeds(pem.clone()).await.unwrap();
    show_feeds(format!("\r\n{}", pem.replace('\n', "\r\n")))
        .await
        .unwrap();
    show_feeds(format!("\u{feff}{pem}")).await.unwrap();
    assert_eq!(cluster.request_count("admin.wcl").unwrap(), 3);
}
