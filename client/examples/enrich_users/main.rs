//! A whole service on an embedded cluster. It runs until SIGTERM or Ctrl-C.
//!
//! It consumes update requests, looks each user up by id and then by email, writes an enriched
//! record or a dead letter, and counts. A replay writes and counts nothing twice.

mod service;
#[cfg(test)]
mod tests;

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use whitewater_client::{BoxError, Result};
use whitewater_testkit::Cluster;

use crate::service::{Outcome, Resources, UpdateRequest, User};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let shutdown = shutdown_signal()?;
    let address = serve_metrics()?;
    // In production: `let client = Client::from_env()?;`
    let cluster = Cluster::start().await?;
    let client = cluster.client();
    let resources = Resources::declare(&client).await?;

    println!("enriching users until SIGTERM or Ctrl-C; metrics are at http://{address}/metrics");
    tokio::select! {
        outcome = service::run(&resources, shutdown) => outcome?,
        outcome = make_up_traffic(&resources) => outcome?,
    }
    for outcome in Outcome::ALL {
        println!("{}: {}", outcome.name(), resources.count(outcome).await?);
    }
    println!("stopped cleanly");
    Ok(())
}

/// Serves the client's metrics to Prometheus. It must come before the client is built.
fn serve_metrics() -> Result<SocketAddr, BoxError> {
    // In production: a fixed port.
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    PrometheusBuilder::new()
        .with_http_listener(address)
        .install()?;
    Ok(address)
}

/// Begins to listen at once, so that a signal during start-up is not missed.
#[cfg(unix)]
fn shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut ctrl_c = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        ctrl_c.recv().await;
    })
}

/// Stands in for the services that register users and ask for updates.
async fn make_up_traffic(resources: &Resources) -> Result<()> {
    for name in ["ann", "bob"] {
        resources.users.save(&user(name)).await?;
    }
    let writer = resources.requests.writer("demo").await?;
    for user in ["ann", "bob@example.com", "eve"].into_iter().cycle() {
        writer.append(&request(user)).await?;
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    Ok(())
}

fn user(id: &str) -> User {
    User {
        id: id.into(),
        email: format!("{id}@example.com"),
        country: "NZ".into(),
    }
}

fn request(user: &str) -> UpdateRequest {
    UpdateRequest {
        user: user.into(),
        plan: "gold".into(),
    }
}
