//! The routes that change members and leases, and the reply that they share.

use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::leases::{Holder, Leases, Member, Refusal};
use super::progress::{Change, Progress};
use super::{OWNERSHIP_EPOCH, count, declared};
use crate::server::auth::Action;
use crate::server::catalog::Subscription;
use crate::server::error::{ApiError, Result};
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

const DEFAULT_LEASE_TICKS: u64 = 30;

/// The fields of every member request, around those of one route.
#[derive(Deserialize)]
pub(super) struct Envelope<T> {
    pub subscription: String,
    pub request_id: Uuid,
    #[serde(flatten)]
    pub fields: T,
}

/// Parses and authorizes a member request.
pub(super) fn receive<T: for<'de> Deserialize<'de>>(
    state: &State,
    request: &Request,
) -> Result<(Subscription, Uuid, T)> {
    let body: Envelope<T> = request.json()?;
    Ok((
        declared(state, request, &body.subscription, Action::Read)?,
        body.request_id,
        body.fields,
    ))
}

#[derive(Deserialize)]
struct Grant {
    #[serde(flatten)]
    member: Member,
    work_id: Uuid,
    lease_epoch: Option<u64>,
    lease_ticks: Option<u64>,
    key_window: Option<u16>,
}

pub(crate) fn join(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Join {
        member_id: Uuid,
    }
    let (subscription, request_id, Join { member_id }) = receive(state, request)?;
    let id = subscription.subscription_id;
    if state.catalog.member_feeds(&subscription).is_empty() {
        let name = &subscription.name;
        return Err(ApiError::unavailable(format!(
            "Subscription {name} has no attached member Feeds yet"
        )));
    }
    if !state.subscriptions.contains_key(&id) {
        state.subscriptions.insert(
            id,
            Progress::begin(&state.catalog, &state.logs, &subscription)?,
        );
    }
    let leases = change(state, id, request_id, Change::Join(member_id), |leases| {
        leases.join(member_id)
    })?;
    let reply = reply(
        &subscription,
        leases,
        leases.members.get(&member_id).copied(),
        None,
    );
    count(state, request, id, ("join", "joins"));
    Ok(reply)
}

pub(crate) fn claim(state: &mut State, request: &Request) -> Result<Reply> {
    let (
        subscription,
        request_id,
        Grant {
            member,
            work_id,
            lease_ticks,
            key_window,
            ..
        },
    ) = receive(state, request)?;
    let ticks = ticks(state, lease_ticks)?;
    let key_window = key_window
        .filter(|_| !state.options.no_key_windows)
        .map(u8::try_from)
        .transpose();
    let key_window =
        key_window.map_err(|_| ApiError::bad_request("key_window must be below 256"))?;
    let id = subscription.subscription_id;
    let asked = Change::Claim {
        member,
        work_id,
        ticks,
        key_window,
    };
    let leases = change(state, id, request_id, asked, |leases| {
        leases.claim(member, work_id, ticks, key_window)
    })?;
    let reply = reply(
        &subscription,
        leases,
        Some(member.member_epoch),
        Some(work_id),
    );
    count(state, request, id, ("claim", "claims"));
    Ok(reply)
}

pub(crate) fn renew(state: &mut State, request: &Request) -> Result<Reply> {
    let (
        subscription,
        request_id,
        Grant {
            member,
            work_id,
            lease_epoch,
            lease_ticks,
            ..
        },
    ) = receive(state, request)?;
    let ticks = ticks(state, lease_ticks)?;
    let lease_epoch = lease_epoch
        .ok_or_else(|| ApiError::bad_request("lease_epoch is required to renew a lease"))?;
    let Member {
        member_id,
        member_epoch,
    } = member;
    let holder = Holder {
        work_id,
        member_id,
        member_epoch,
        lease_epoch,
    };
    let id = subscription.subscription_id;
    let leases = change(
        state,
        id,
        request_id,
        Change::Renew { holder, ticks },
        |leases| leases.renew(holder, ticks),
    )?;
    let reply = reply(&subscription, leases, Some(member_epoch), Some(work_id));
    count(state, request, id, ("renew", "renews"));
    Ok(reply)
}

pub(crate) fn transfer(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Transfer {
        work_id: Uuid,
        member_id: Uuid,
        lease_epoch: u64,
        to_member_id: Uuid,
        to_member_epoch: u64,
        lease_ticks: Option<u64>,
    }
    let (subscription, request_id, body) = receive::<Transfer>(state, request)?;
    let (work_id, ticks) = (body.work_id, ticks(state, body.lease_ticks)?);
    let from = (body.member_id, body.lease_epoch);
    let to = Member {
        member_id: body.to_member_id,
        member_epoch: body.to_member_epoch,
    };
    let id = subscription.subscription_id;
    let asked = Change::Transfer {
        work_id,
        from,
        to,
        ticks,
    };
    let leases = change(state, id, request_id, asked, |leases| {
        leases.transfer(work_id, from, to, ticks)
    })?;
    let reply = reply(&subscription, leases, Some(to.member_epoch), Some(work_id));
    count(state, request, id, ("transfer", "transfers"));
    Ok(reply)
}

pub(crate) fn release(state: &mut State, request: &Request) -> Result<Reply> {
    let (subscription, request_id, holder) = receive(state, request)?;
    let id = subscription.subscription_id;
    let leases = change(state, id, request_id, Change::Release(holder), |leases| {
        leases.release(holder)
    })?;
    let reply = reply(&subscription, leases, Some(holder.member_epoch), None);
    count(state, request, id, ("release", "releases"));
    Ok(reply)
}

/// The query of the routes that only look.
#[derive(Deserialize)]
pub(super) struct Lookup {
    pub subscription: String,
}

pub(crate) fn member_state(state: &mut State, request: &Request) -> Result<Reply> {
    let query: Lookup = request.query()?;
    let subscription = declared(state, request, &query.subscription, Action::Read)?;
    let leases = state
        .subscriptions
        .get(&subscription.subscription_id)
        .map(|progress| &progress.leases);
    Ok(reply(
        &subscription,
        leases.unwrap_or(&Leases::default()),
        None,
        None,
    ))
}

fn ticks(state: &State, requested: Option<u64>) -> Result<u64> {
    let max = state.options.limits.subscription_member_max_lease_ticks;
    let ticks = requested.unwrap_or(DEFAULT_LEASE_TICKS.min(max));
    if !(1..=max).contains(&ticks) {
        return Err(ApiError::bad_request(format!(
            "lease_ticks must be between 1 and {max}"
        )));
    }
    Ok(ticks)
}

/// Applies and commits a change to the leases, unless it is the latest one sent again.
fn change(
    state: &mut State,
    subscription_id: Uuid,
    request_id: Uuid,
    asked: Change,
    apply: impl FnOnce(&mut Leases) -> Result<(), Refusal>,
) -> Result<&Leases> {
    let progress = state
        .subscriptions
        .get_mut(&subscription_id)
        .ok_or(Refusal::Stale)?;
    if !progress.is_resend(request_id, &asked)? {
        apply(&mut progress.leases)?;
        progress.commit(request_id, asked);
    }
    Ok(&progress.leases)
}

pub(super) fn reply(
    subscription: &Subscription,
    leases: &Leases,
    member_epoch: Option<u64>,
    work_id: Option<Uuid>,
) -> Reply {
    let mut body = json!({
        "subscription": subscription.name,
        "member_epoch": member_epoch,
        "tick": leases.tick,
        "ownership_epoch": OWNERSHIP_EPOCH,
        "lease": work_id.and_then(|work_id| leases.by_work.get(&work_id)),
    });
    if !leases.members.is_empty() {
        body["member_epochs"] = json!(leases.members);
    }
    if !leases.by_work.is_empty() {
        body["leases"] = json!(leases.by_work);
    }
    Reply::json(&body)
}
