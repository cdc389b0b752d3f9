//! HTTP on three ports, with the scripted faults between the socket and the handlers.

mod body;
mod exchange;
mod listener;
mod router;

use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use listener::{Port, Switch};
pub(crate) use router::{Router, operation_id};

use super::state::State;
use crate::fault::Script;
use crate::observe::Traffic;

/// What the server's thread shares with the test that controls it.
#[derive(Debug)]
pub(crate) struct Shared {
    pub state: Mutex<State>,
    pub router: Router,
    pub script: Script,
    pub traffic: Traffic,
    /// Each open connection holds a receiver, and goes silent at the next send.
    pub connections: watch::Sender<()>,
}
