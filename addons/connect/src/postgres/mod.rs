//! PostgreSQL as a source, a lookup and a sink. Values reach it only as parameters.

mod connection_string;
mod incremental;
mod lookup;
mod rows;
mod session;
mod sink;
mod source;
#[cfg(feature = "postgres-tls")]
mod tls;

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::types::{ToSql, WrongType};
pub use tokio_postgres::{self, Config, NoTls, Row};
use tokio_postgres::{Client, Socket, Statement};
use whitewater_client::{Error, ErrorKind, Result};

use self::session::Session;
pub use self::sink::PostgresSink;
pub use self::source::PostgresSource;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TCP_USER_TIMEOUT: Duration = Duration::from_secs(60);

/// One parameter of a statement.
pub type Param<'a> = Box<dyn ToSql + Send + Sync + 'a>;

/// The parameters `$1`, `$2` and so on, from values or references of any `ToSql` types.
#[macro_export]
macro_rules! params {
    ($($value:expr),* $(,)?) => {
        ::std::vec![$(::std::boxed::Box::new($value) as $crate::postgres::Param<'_>),*]
    };
}

type ParamsOf<K, V> = Box<dyn Fn(&crate::Event<K, V>) -> Vec<Param<'_>> + Send + Sync>;
type Connect = dyn Fn() -> BoxFuture<'static, Result<Client, tokio_postgres::Error>> + Send + Sync;

/// How to reach a database. Each source, lookup and sink makes a connection of its own, and makes
/// it again after an outage.
#[derive(Clone)]
pub struct Postgres(Arc<Connect>);

impl Postgres {
    /// Connects by a URL or a `key=value` string.
    ///
    /// With `sslmode=verify-full`, the connection is encrypted, and the server's certificate and
    /// name are checked against `sslrootcert`, or else the system's roots. `verify-ca` and
    /// `require` check as much. They need the feature `postgres-tls`. Other modes do not encrypt.
    pub fn new(connection: &str) -> Result<Self> {
        let (config, tls) = connection_string::parse(connection)?;
        match tls {
            None => Ok(Self::with_tls(config, NoTls)),
            #[cfg(feature = "postgres-tls")]
            Some(roots) => Ok(Self::with_tls(config, tls::connector(&roots)?)),
            #[cfg(not(feature = "postgres-tls"))]
            Some(_) => Err(Error::invalid(
                "this `sslmode` needs whitewater-connect's feature `postgres-tls`",
            )),
        }
    }

    /// Connects with any of tokio-postgres's settings and TLS connectors.
    pub fn with_tls<Tls>(mut config: Config, tls: Tls) -> Self
    where
        Tls: MakeTlsConnect<Socket> + Clone + Send + Sync + 'static,
        Tls::Stream: Send,
        Tls::TlsConnect: Send + TlsConnect<Socket, Future: Send>,
    {
        // By the library's defaults, a server that has vanished is noticed after two hours.
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(TCP_USER_TIMEOUT);
        }
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(TCP_USER_TIMEOUT / 2);
        }
        Self(Arc::new(move || {
            let (config, tls) = (config.clone(), tls.clone());
            Box::pin(async move {
                let (client, connection) = config.connect(tls).await?;
                tokio::spawn(connection);
                Ok(client)
            })
        }))
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").finish_non_exhaustive()
    }
}

fn check_count(statement: &Statement, params: &[Param<'_>]) -> Result<()> {
    let (wanted, given) = (statement.params().len(), params.len());
    if wanted == given {
        return Ok(());
    }
    let message = format!("the statement takes {wanted} parameters, and was given {given}");
    Err(Error::new(ErrorKind::Conflict, message))
}

/// Sorts a failure by its kind: `Transport` for an outage, `Invalid` if it is about the values,
/// and `Server` for what no event could get past.
fn failure(cause: tokio_postgres::Error) -> Error {
    let kind = if let Some(code) = cause.code() {
        kind_of_state(code.code())
    } else if cause.source().is_some_and(|it| it.is::<WrongType>()) {
        ErrorKind::Server
    } else {
        let io = cause.source().and_then(|it| it.downcast_ref::<io::Error>());
        match io.map(io::Error::kind) {
            // A certificate or a reply that will be refused the next time too.
            Some(io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput) => ErrorKind::Server,
            Some(_) => ErrorKind::Transport,
            None if cause.is_closed() => ErrorKind::Transport,
            // A value's own `ToSql` has refused it.
            None if cause.source().is_some() => ErrorKind::Invalid,
            None => ErrorKind::Server,
        }
    };
    let message = match (cause.as_db_error(), cause.source()) {
        (Some(reply), _) => format!("{} (SQLSTATE {})", reply.message(), reply.code().code()),
        (None, Some(source)) => format!("{cause}: {source}"),
        (None, None) => cause.to_string(),
    };
    Error::new(kind, message).with_context("PostgreSQL")
}

fn kind_of_state(state: &str) -> ErrorKind {
    match (state.get(..2).unwrap_or_default(), state) {
        // A protocol violation, a dropped database, and limits that a retry would meet again.
        (_, "08P01" | "57P04" | "57014" | "53400") => ErrorKind::Server,
        // Connections, deadlocks, resources and shutdowns; locks, standbys and idle timeouts.
        ("08" | "40" | "53" | "57", _) | (_, "55P03" | "25006" | "25P03") => ErrorKind::Transport,
        // Cardinality, data, constraints, check options, size limits, and a trigger's `RAISE`.
        ("21" | "22" | "23" | "44" | "54" | "P0", _) => ErrorKind::Invalid,
        _ => ErrorKind::Server,
    }
}
