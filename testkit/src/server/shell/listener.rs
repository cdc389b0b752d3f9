//! A node's port, which can be closed and opened again.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::{Shared, exchange};
use crate::server::nodes::NodeId;

/// Asks a port to listen or to refuse, and hears how that went.
#[derive(Debug)]
pub(crate) struct Switch {
    pub listening: bool,
    pub done: oneshot::Sender<io::Result<()>>,
}

#[derive(Debug)]
pub(crate) struct Port {
    pub address: SocketAddr,
    socket: Socket,
}

#[derive(Debug)]
enum Socket {
    Listening(TcpListener),
    /// Bound, so that nobody else is given the port, but refusing connections.
    Held(TcpSocket),
    Released,
}

impl Port {
    /// Must be called inside the runtime that will serve the port.
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        let listener = listen(bind(address)?)?;
        Ok(Self {
            address: listener.local_addr()?,
            socket: Socket::Listening(listener),
        })
    }

    pub async fn serve(
        mut self,
        node: NodeId,
        shared: Arc<Shared>,
        mut switches: mpsc::Receiver<Switch>,
    ) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                stream = self.accept() => {
                    let silenced = shared.connections.subscribe();
                    connections.spawn(serve_connection(stream, node, shared.clone(), silenced));
                }
                Some(_) = connections.join_next() => {}
                switch = switches.recv() => {
                    let Some(switch) = switch else { return };
                    let outcome = self.switch(switch.listening);
                    if !switch.listening {
                        connections.shutdown().await;
                    }
                    // The caller may have stopped waiting.
                    let _ = switch.done.send(outcome);
                }
            }
        }
    }

    async fn accept(&self) -> TcpStream {
        let Socket::Listening(listener) = &self.socket else {
            return std::future::pending().await;
        };
        loop {
            match listener.accept().await {
                Ok((stream, _)) => return stream,
                // Out of file descriptors, most likely: let some connections end.
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    fn switch(&mut self, listening: bool) -> io::Result<()> {
        if listening == matches!(self.socket, Socket::Listening(_)) {
            return Ok(());
        }
        let socket = match std::mem::replace(&mut self.socket, Socket::Released) {
            Socket::Held(socket) => socket,
            other => {
                drop(other);
                bind(self.address)?
            }
        };
        self.socket = match listening {
            true => Socket::Listening(listen(socket)?),
            false => Socket::Held(socket),
        };
        Ok(())
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    // On Windows this option would let two servers share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    Ok(socket)
}

fn listen(socket: TcpSocket) -> io::Result<TcpListener> {
    socket.listen(1024)
}

async fn serve_connection(
    mut stream: TcpStream,
    node: NodeId,
    shared: Arc<Shared>,
    mut silenced: watch::Receiver<()>,
) {
    if stream.set_nodelay(true).is_err() {
        return;
    }
    let service = service_fn(|request| exchange::serve(shared.clone(), node, request));
    let served = http1::Builder::new().serve_connection(TokioIo::new(&mut stream), service);
    tokio::select! {
        biased;
        _ = silenced.changed() => {}
        // A broken connection is the client's business, or a fault's whole point.
        _ = served => return,
    }
    // Discards what arrives, and closes only once the client has.
    _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
}
