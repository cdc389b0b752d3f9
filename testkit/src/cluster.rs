//! The running cluster: its thread, its nodes and its traffic.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{mpsc, oneshot, watch};
use whitewater_client::{Client, ClientBuilder};

use crate::builder::ClusterBuilder;
use crate::clock::Clock;
use crate::error::ClusterError;
use crate::fault::{Fault, InjectedFault, Script};
use crate::observe::{Exchange, Recording, Traffic};
use crate::server::nodes::{Link, NodeId};
use crate::server::shell::{Port, Router, Shared, Switch, operation_id};
use crate::server::state::State;

/// How often background work runs when no request prompts it.
const BACKGROUND_INTERVAL: Duration = Duration::from_millis(20);

/// Three Whitewater nodes in this process, in memory, on real HTTP ports.
///
/// The nodes are numbered 1, 2 and 3, in the order of [`endpoints`](Self::endpoints). They run on
/// a thread of their own, whatever the test's runtime does. Dropping the cluster stops them and
/// frees the ports.
///
/// ```
/// use whitewater_testkit::{Cluster, Fault};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cluster = Cluster::start().await?;
/// let orders = cluster.client().feed::<String, String>("shop.orders")?;
/// orders.declare().await?;
/// let writer = orders.writer("checkout").await?;
///
/// // The append commits, its reply is lost, and the resend stores nothing twice.
/// cluster.inject(Fault::lose_reply().on("writer.append_batch").once())?;
/// writer.append((&"o1".to_owned(), &"paid".to_owned())).await?;
/// assert_eq!(cluster.records("shop.orders")?.len(), 1);
/// # Ok(())
/// # }
/// ```
pub struct Cluster {
    shared: Arc<Shared>,
    api_key: String,
    ports: Vec<(SocketAddr, mpsc::Sender<Switch>)>,
    _server: ServerThread,
}

impl Cluster {
    /// Starts a cluster with the default settings. Cancelling this stops it again.
    pub async fn start() -> Result<Self, ClusterError> {
        Self::builder().start().await
    }

    /// Settings for a cluster that differs from the default.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    /// The three nodes' base URLs.
    pub fn endpoints(&self) -> Vec<String> {
        self.ports
            .iter()
            .map(|(address, _)| url(*address))
            .collect()
    }

    /// The key that may do everything.
    pub fn api_key(&self) -> &str {
        &self.api_key
    }

    /// A new client for all three nodes, with default settings.
    pub fn client(&self) -> Client {
        let client = self.client_builder().build();
        client.expect("the endpoints and the key were checked at the start")
    }

    /// A client builder that already has the endpoints and the key.
    pub fn client_builder(&self) -> ClientBuilder {
        Client::builder()
            .endpoints(self.endpoints())
            .api_key(self.api_key())
    }

    /// The cluster's clock, which a test can move forward.
    pub fn clock(&self) -> Clock {
        self.shared.state.lock().clock.clone()
    }

    /// The bytes that count towards the memory limit.
    pub fn memory_used(&self) -> usize {
        self.state().memory.used()
    }

    /// Arms a fault. It fails if the fault names an operation or a node that does not exist.
    pub fn inject(&self, fault: Fault) -> Result<InjectedFault, ClusterError> {
        self.shared.script.add(fault)
    }

    /// Clears every injected fault, and lets go of the requests that they are delaying.
    pub fn clear_faults(&self) {
        self.shared.script.clear();
    }

    /// Makes every connection that is open now go silent without closing, as when a NAT or a
    /// firewall forgets them. New connections work.
    pub fn silence_connections(&self) {
        self.shared.connections.send_replace(());
    }

    /// How many connections are open, to all nodes together.
    pub fn connection_count(&self) -> usize {
        self.shared.connections.receiver_count()
    }

    /// How many requests for an operation have reached any node, struck ones included.
    pub fn request_count(&self, operation: &str) -> Result<u64, ClusterError> {
        let id = operation_id(operation);
        let id = id.ok_or_else(|| ClusterError::UnknownOperation(operation.to_owned()))?;
        Ok(self.shared.traffic.count_of(id))
    }

    /// Calls `observer` for every exchange from now on, in the order in which they are run and
    /// before the client is answered.
    ///
    /// It runs on the cluster's thread, where a panic cannot fail the test: collect there, and
    /// assert afterwards.
    pub fn observe(&self, observer: impl Fn(&Exchange) + Send + Sync + 'static) {
        self.shared.traffic.observe(Arc::new(observer));
    }

    /// Keeps every exchange from now on. The recording does not count towards the memory limit.
    pub fn record(&self) -> Recording {
        let recording = Recording::default();
        let kept = Arc::downgrade(&recording.0);
        self.observe(move |exchange| {
            if let Some(kept) = kept.upgrade() {
                kept.lock().push(exchange.clone());
            }
        });
        recording
    }

    /// The node that leads the control plane; `None` while there is no majority.
    pub fn leader(&self) -> Option<usize> {
        self.state().nodes.leader().map(NodeId::number)
    }

    /// Stops a node: its connections break and its port refuses new ones. Its data is kept, and
    /// its counters are lost. With two nodes away, nothing commits.
    ///
    /// If cancelled, the node may be half stopped; call it again.
    pub async fn stop_node(&self, node: usize) -> Result<(), ClusterError> {
        self.set_link(node, Link::Stopped).await
    }

    /// Starts a stopped node on its old port. If cancelled, call it again.
    pub async fn start_node(&self, node: usize) -> Result<(), ClusterError> {
        self.set_link(node, Link::Up).await
    }

    /// Stops a node and starts it again. If cancelled, the node may stay stopped.
    pub async fn restart_node(&self, node: usize) -> Result<(), ClusterError> {
        self.stop_node(node).await?;
        self.start_node(node).await
    }

    /// Cuts a node off from clients and peers: requests to it hang until it is healed, and then
    /// their connections break. If cancelled, call it again.
    pub async fn partition_node(&self, node: usize) -> Result<(), ClusterError> {
        self.set_link(node, Link::Partitioned).await
    }

    /// Cuts a node off from its peers only: it reports itself healthy, serves the names and
    /// records that it had, and answers writes with 503. If cancelled, call it again.
    pub async fn isolate_node(&self, node: usize) -> Result<(), ClusterError> {
        self.set_link(node, Link::Isolated).await
    }

    /// Brings a node back, however it went away. If cancelled, call it again.
    pub async fn heal_node(&self, node: usize) -> Result<(), ClusterError> {
        self.start_node(node).await
    }

    /// Makes a node serve reads from copies that trail by `lag` on the cluster's clock.
    /// Zero lets it catch up.
    pub fn set_lag(&self, node: usize, lag: Duration) -> Result<(), ClusterError> {
        self.state().nodes[node_id(node)?].lag = lag;
        Ok(())
    }

    /// Makes catalog changes from now on reach a node `lag` late, on the cluster's clock. It judges
    /// names and session epochs by what it has. Zero lets it catch up.
    pub fn set_catalog_lag(&self, node: usize, lag: Duration) -> Result<(), ClusterError> {
        self.state().set_catalog_lag(node_id(node)?, lag);
        Ok(())
    }

    /// Makes a node one that stores records but has no vote, as in a cluster that was grown later,
    /// or a voter again. It refuses every catalog change, answers `SHOW` and `DESCRIBE` from its own
    /// copy, and does not wait for an unknown name. One voter must remain.
    pub fn set_voter(&self, node: usize, is_voter: bool) -> Result<(), ClusterError> {
        let (node, nodes) = (node_id(node)?, &mut self.state().nodes);
        if !is_voter
            && NodeId::ALL
                .into_iter()
                .all(|other| other == node || !nodes[other].is_voter)
        {
            return Err(ClusterError::Setting(
                "one node must remain a voter".to_owned(),
            ));
        }
        nodes[node].is_voter = is_voter;
        nodes.elect();
        Ok(())
    }

    /// The state, with whatever had fallen due already done.
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.shared.state.lock();
        state.run_background();
        state
    }

    async fn set_link(&self, node: usize, link: Link) -> Result<(), ClusterError> {
        let node = node_id(node)?;
        let (address, switches) = &self.ports[node.index()];
        let (done, outcome) = oneshot::channel();
        let listening = link != Link::Stopped;
        if listening {
            self.state().set_link(node, link);
        }
        let sent = switches.send(Switch { listening, done }).await;
        sent.map_err(ClusterError::thread_gone)?;
        let outcome = outcome.await.map_err(ClusterError::thread_gone)?;
        if !listening {
            self.state().set_link(node, link);
        }
        outcome.map_err(|source| ClusterError::Listen {
            address: *address,
            source,
        })
    }

    pub(crate) async fn launch(
        settings: &ClusterBuilder,
        addresses: [SocketAddr; 3],
    ) -> Result<Self, ClusterError> {
        let (started, outcome) = oneshot::channel();
        let (stop, stopped) = oneshot::channel();
        let own_settings = settings.clone();
        let run = move || match tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
        {
            Ok(runtime) => runtime.block_on(async {
                // If nobody hears this, `stopped` has already ended.
                let _ = started.send(open_ports(&own_settings, addresses));
                let _ = stopped.await;
            }),
            Err(error) => drop(started.send(Err(ClusterError::Thread(error)))),
        };
        let thread = thread::Builder::new().name("whitewater-cluster".into());
        let server = ServerThread(Some((
            stop,
            thread.spawn(run).map_err(ClusterError::Thread)?,
        )));
        let (shared, ports) = outcome.await.map_err(ClusterError::thread_gone)??;
        Ok(Self {
            shared,
            api_key: settings.api_key.clone(),
            ports,
            _server: server,
        })
    }
}

type Running = (Arc<Shared>, Vec<(SocketAddr, mpsc::Sender<Switch>)>);

fn open_ports(
    settings: &ClusterBuilder,
    addresses: [SocketAddr; 3],
) -> Result<Running, ClusterError> {
    let [first, second, third] = addresses.map(|address| {
        Port::open(address).map_err(|source| ClusterError::Listen { address, source })
    });
    let ports = [first?, second?, third?];
    let urls = ports.each_ref().map(|port| url(port.address));
    let options = settings.options.clone();
    let shared = Arc::new(Shared {
        router: Router::new(&options),
        state: Mutex::new(State::new(
            options,
            &settings.api_key,
            settings.memory_limit,
            urls,
        )),
        script: Script::default(),
        traffic: Traffic::default(),
        connections: watch::Sender::default(),
    });
    let serve = |(node, port): (NodeId, Port)| {
        let (switch, switches) = mpsc::channel(1);
        let address = port.address;
        tokio::spawn(port.serve(node, shared.clone(), switches));
        (address, switch)
    };
    let ports = NodeId::ALL.into_iter().zip(ports).map(serve).collect();
    tokio::spawn(run_background(shared.clone()));
    Ok((shared, ports))
}

async fn run_background(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(BACKGROUND_INTERVAL).await;
        shared.state.lock().run_background();
    }
}

/// A node that listens on every address is reached through loopback.
fn url(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => std::net::Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => std::net::Ipv6Addr::LOCALHOST.into(),
        });
    }
    format!("http://{address}")
}

pub(crate) fn node_id(node: usize) -> Result<NodeId, ClusterError> {
    NodeId::new(node).ok_or(ClusterError::UnknownNode(node))
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("endpoints", &self.endpoints())
            .finish_non_exhaustive()
    }
}

/// Stops the server's thread when dropped, and waits for it to close the ports.
struct ServerThread(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Drop for ServerThread {
    fn drop(&mut self) {
        if let Some((stop, server)) = self.0.take() {
            drop(stop);
            // An observer may hold the last reference, and a thread cannot wait for itself.
            if server.thread().id() != thread::current().id() {
                let _ = server.join();
            }
        }
    }
}
