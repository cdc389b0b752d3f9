//! The ids that the client chooses. The server never forgets a member, and keeps a crashed
//! holder's lease, so random ones would fill its tables for good.

use uuid::Uuid;

/// Version 1 of the derivation. Processes of all releases must agree on these ids.
const NAMESPACE: Uuid = Uuid::from_u128(0x7777_7375_6273_4372_8970_7469_6f6e_0001);

fn derive(label: &str) -> Uuid {
    Uuid::new_v5(&NAMESPACE, label.as_bytes())
}

/// Identifies a member. Make it from a name that outlives the process, such as `"worker1"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberId(pub Uuid);

impl MemberId {
    /// The member that joins only to make the server fix a Subscription's start.
    pub(super) fn anchor() -> Self {
        Self(derive("anchor"))
    }

    /// The member under which the active consumer fetches and acknowledges.
    pub(crate) fn pager() -> Self {
        Self(derive("pager"))
    }
}

impl From<&str> for MemberId {
    fn from(name: &str) -> Self {
        Self(derive(&format!("member:{name}")))
    }
}

impl From<Uuid> for MemberId {
    fn from(id: Uuid) -> Self {
        Self(id)
    }
}

/// What a lease covers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Work {
    /// Every record. One member holds it at a time, so each key's records stay in order.
    #[default]
    All,
    /// The keys of this window, and a share of the windows that nobody holds. Members then work
    /// side by side, but keys lose their order and records repeat even without a failure.
    KeyWindow(u8),
}

/// The work id of the lease that [`MemberId::pager`] holds.
pub(super) fn page_work_id() -> Uuid {
    derive("work:page")
}

impl Work {
    pub(super) fn id(self) -> Uuid {
        match self {
            Self::All => derive("work:all"),
            Self::KeyWindow(window) => derive(&format!("work:window:{window}")),
        }
    }

    pub(super) fn key_window(self) -> Option<u8> {
        match self {
            Self::All => None,
            Self::KeyWindow(window) => Some(window),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_ids_never_change() {
        let ids = [
            MemberId::anchor().0,
            MemberId::from("worker1").0,
            Work::All.id(),
            Work::KeyWindow(7).id(),
            MemberId::pager().0,
            page_work_id(),
        ];
        assert_eq!(
            ids.map(|id| id.to_string()),
            [
                "af3aa5f5-fb10-51e4-83a9-116e4c6a0c9e",
                "7082ca56-69fe-5d39-9976-339b5373a922",
                "2262f067-3817-5b18-a0ae-897e3178bd19",
                "994ec358-5e43-5218-8d33-548b8dbeb539",
                "cd432959-c728-5642-a6ae-b8ba3b000d98",
                "1c1f14ca-42e5-5ebf-b4c5-b952424013d7"
            ]
        );
    }
}
