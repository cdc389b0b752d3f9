//! Passwords and TLS. The scratch server has no certificate, so a relay on loopback ends the TLS.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, client};
use whitewater_client::BoxError;
use whitewater_connect::postgres::tokio_postgres::Socket;
use whitewater_connect::postgres::tokio_postgres::config::{Host, SslMode};
use whitewater_connect::postgres::tokio_postgres::tls::{
    ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream,
};
use whitewater_connect::postgres::{Config, NoTls, Postgres, PostgresSink, PostgresSource, Row};
use whitewater_connect::{FileSource, params};

use crate::fixture::*;
use crate::postgres::config_of;

const HOST: &str = "127.0.0.1";

/// A connector that trusts one certificate.
#[derive(Clone)]
struct Rustls(TlsConnector);
struct Handshake(TlsConnector, ServerName<'static>);
struct Encrypted(client::TlsStream<Socket>);

impl Rustls {
    fn trusting(certificate: CertificateDer<'static>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(certificate).unwrap();
        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        Self(Arc::new(config.with_no_client_auth()).into())
    }
}

impl MakeTlsConnect<Socket> for Rustls {
    type Stream = Encrypted;
    type TlsConnect = Handshake;
    type Error = BoxError;

    fn make_tls_connect(&mut self, host: &str) -> Result<Handshake, BoxError> {
        Ok(Handshake(self.0.clone(), host.to_owned().try_into()?))
    }
}

impl TlsConnect<Socket> for Handshake {
    type Stream = Encrypted;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Encrypted>>;

    fn connect(self, socket: Socket) -> Self::Future {
        Box::pin(async move { self.0.connect(self.1, socket).await.map(Encrypted) })
    }
}

impl TlsStream for Encrypted {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

type Polled<T = ()> = Poll<io::Result<T>>;

impl AsyncRead for Encrypted {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, out: &mut ReadBuf) -> Polled {
        Pin::new(&mut self.0).poll_read(cx, out)
    }
}

impl AsyncWrite for Encrypted {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Polled<usize> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// Starts a relay that speaks only TLS. Gives the settings to log in by it, and its certificate.
async fn relay() -> (Config, CertificateDer<'static>) {
    let (config, certificate) = relay_named(HOST).await;
    (config, certificate.der().clone())
}

async fn relay_named(name: &str) -> (Config, rcgen::Certificate) {
    let signed = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(signed.signing_key.serialize_der().into());
    let tls = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let tls = tls.with_single_cert(vec![signed.cert.der().clone()], key);
    let acceptor = TlsAcceptor::from(Arc::new(tls.unwrap()));

    let (server, mut config) = (config_of("public"), Config::new());
    let [Host::Tcp(host)] = server.get_hosts() else {
        panic!("the scratch server must have one TCP host");
    };
    let address = format!("{host}:{}", server.get_ports().first().unwrap_or(&5432));
    let listener = TcpListener::bind((HOST, 0)).await.unwrap();
    config
        .host(HOST)
        .port(listener.local_addr().unwrap().port())
        .ssl_mode(SslMode::Require)
        .user(server.get_user().unwrap())
        .password(server.get_password().expect("the server must ask for one"));
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let (acceptor, address) = (acceptor.clone(), address.clone());
            tokio::spawn(async move {
                let _request_for_tls = socket.read_u64().await?;
                socket.write_all(b"S").await?;
                let mut encrypted = acceptor.accept(socket).await?;
                let mut plain = TcpStream::connect(address).await?;
                tokio::io::copy_bidirectional(&mut encrypted, &mut plain).await
            });
        }
    });
    (config, signed.cert)
}

/// What a source, a lookup and a sink each make of `database`, under a policy that skips.
async fn outcomes(database: &Postgres) -> Vec<Result<u64, String>> {
    const SQL: &str = "SELECT $1::int8";
    let scratch = Scratch::with_lines([7]);
    let numbers = || FileSource::<i64>::json_lines([scratch.path("in")]);
    let pipelines = [(); 3].map(|()| pipeline().skip_bad_events());
    let rows = PostgresSource::<i64>::new(database, SQL, |row| row.try_get(0));
    pipelines[0].source(rows.params(params![7_i64])).discard();
    let join = |_, rows: Vec<Row>| rows[0].try_get::<_, i64>(0);
    (pipelines[1].source(numbers()))
        .lookup(database, SQL, |n| params![n.value], join)
        .discard();
    let sink = PostgresSink::<(), i64>::new(database, SQL, |n| params![n.value]);
    pipelines[2].source(numbers()).sink(sink);

    let mut outcomes = Vec::new();
    for pipeline in pipelines {
        let good = run(pipeline).await.map(|it| it.events - it.bad_events);
        outcomes.push(good.map_err(|error| format!("{error:?}")));
    }
    outcomes
}

#[tokio::test]
async fn every_connection_logs_in_through_the_given_tls_connector() {
    let (config, certificate) = relay().await;
    let database = Postgres::with_tls(config, Rustls::trusting(certificate));
    assert_eq!(outcomes(&database).await, [Ok(1), Ok(1), Ok(1)]);
}

#[tokio::test]
async fn a_refused_password_or_certificate_is_neither_retried_nor_skipped() {
    let ((config, certificate), (_, another)) = (relay().await, relay().await);
    let mut mistaken = config.clone();
    mistaken.password("hunter2");
    for (database, cause) in [
        (
            Postgres::with_tls(mistaken, Rustls::trusting(certificate)),
            "password authentication failed",
        ),
        (
            Postgres::with_tls(config.clone(), Rustls::trusting(another)),
            "invalid peer certificate",
        ),
        (Postgres::with_tls(config, NoTls), "no TLS implementation"),
    ] {
        for outcome in outcomes(&database).await {
            let error = outcome.unwrap_err();
            assert_mentions(&error, &["PostgreSQL", cause]);
            assert!(!error.contains("hunter2"));
        }
    }
}

#[cfg(feature = "postgres-tls")]
#[tokio::test]
async fn verify_full_checks_the_certificate_and_the_name() {
    let scratch = Scratch::new();
    let connect = async |config: &Config, trusted: &rcgen::Certificate| {
        scratch.write(trusted.pem());
        let password = str::from_utf8(config.get_password().unwrap()).unwrap();
        let (user, port) = (config.get_user().unwrap(), config.get_ports()[0]);
        let url = format!(
            "postgres://{user}:{password}@{HOST}:{port}?sslmode=verify-full&sslrootcert={}",
            scratch.path("in").display()
        );
        outcomes(&Postgres::new(&url).unwrap()).await
    };
    let (right, misnamed) = (relay_named(HOST).await, relay_named("other.invalid").await);
    assert_eq!(connect(&right.0, &right.1).await, [Ok(1), Ok(1), Ok(1)]);
    for (config, trusted, cause) in [
        (&right.0, &misnamed.1, "invalid peer certificate"),
        (&misnamed.0, &misnamed.1, "not valid for name"),
        (&config_of("public"), &right.1, "does not support TLS"),
    ] {
        for outcome in connect(config, trusted).await {
            assert_mentions(&outcome.unwrap_err(), &[cause]);
        }
    }
}
