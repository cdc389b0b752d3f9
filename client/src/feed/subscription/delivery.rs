//! A page that was fetched under a lease.

use std::fmt;
use std::ops::Deref;

use uuid::Uuid;

use crate::reader::Page;
use crate::{Cursor, Timestamp, wire};

/// A [`Page`] fetched under a lease, to process and then [`ack`](super::Member::ack). Under a key window
/// even an empty one must be acknowledged, or the position never passes other windows' records.
pub struct Delivery<K, V> {
    pub(super) page: Page<K, V>,
    pub(super) next_due: Option<Timestamp>,
    pub(super) given_up: Vec<Cursor>,
    /// Where the page ends in each range, also when it is empty.
    pub(crate) positions: Vec<(String, String)>,
    pub(super) lease_id: Uuid,
    pub(super) ack: wire::SubscriptionMemberAck,
}

impl<K, V> Delivery<K, V> {
    /// How many holders have had this lease since the last acknowledgement or release.
    pub fn attempt(&self) -> u64 {
        self.ack.lease_epoch
    }

    /// When the first record that the delivery delay holds back falls due, by the server's clock.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.next_due
    }

    /// The records that the retry budget passed over just before this page.
    pub fn given_up(&self) -> &[Cursor] {
        &self.given_up
    }
}

impl<K, V> Deref for Delivery<K, V> {
    type Target = Page<K, V>;

    fn deref(&self) -> &Page<K, V> {
        &self.page
    }
}

impl<K, V> fmt::Debug for Delivery<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("page", &self.page)
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}
