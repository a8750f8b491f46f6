//! Reaches a group's leader, wherever that is now.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};
use zoneq_peer::{CallError, Health, Lane, Link};
use zoneq_proto::peer::{GroupRequest, GroupResponse, answer, call, group_request, group_response};
use zoneq_proto::queue::{Probe, Query, query};
use zoneq_proto::raft::Address;

use crate::Directory;

/// A leader that is cut off from its followers holds a request without answering, so after this
/// long another replica is asked.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BACKOFF: Duration = Duration::from_millis(50);

/// Remembers which replica of one group to try next.
pub struct Route {
    account: u64,
    partition: u32,
    target: Mutex<Option<Target>>,
    /// Held by the one request that is looking for a leader on behalf of all.
    searching: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Target {
    address: Address,
    link: Arc<Link>,
}

/// A request got no answer from a leader.
#[derive(Clone, Copy, Debug, Default)]
pub struct Miss {
    /// If false, the request has had no effect and never will.
    pub may_apply: bool,
}

/// Paces the attempts at one request.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    /// Returns false, at the deadline, if there is no time for another attempt. The first wait is
    /// none, since the usual miss comes with the leader's name.
    pub async fn wait(&mut self, deadline: Instant) -> bool {
        if !self.0.is_zero() {
            sleep_until(deadline.min(Instant::now() + self.0)).await;
        }
        self.0 = (self.0 * 3 / 2).clamp(Duration::from_millis(1), MAX_BACKOFF);
        Instant::now() < deadline
    }
}

impl Route {
    pub fn new(account: u64, partition: u32) -> Self {
        Self { account, partition, target: Mutex::new(None), searching: Default::default() }
    }

    /// The node of the replica that answered last, or that will be tried next.
    pub fn node(&self) -> Option<u64> {
        self.target.lock().as_ref().map(|target| target.link.node())
    }
}

fn probe_in(request: &mut group_request::Kind) -> Option<&mut Probe> {
    match request {
        group_request::Kind::Query(Query { kind: Some(query::Kind::Probe(probe)), .. }) => {
            Some(probe)
        }
        _ => None,
    }
}

impl Directory {
    /// Makes one attempt. It sends at once, so attempts reach a replica in the order they are made.
    pub fn attempt<'a>(
        &'a self,
        route: &'a Route,
        mut request: group_request::Kind,
        deadline: Instant,
    ) -> impl Future<Output = Result<group_response::Kind, Miss>> + use<'a> {
        let patience = probe_in(&mut request).map_or(0, |probe| probe.wait_ms);
        let known = route.target.lock().clone();
        let sent =
            known.or_else(|| self.retarget(route, None, None)).map(|Target { address, link }| {
                let request = GroupRequest { to: Some(address), kind: Some(request) };
                (address.replica, link.call(Lane::Requests, call::Request::Group(request)))
            });
        let deadline =
            deadline.min(Instant::now() + ATTEMPT_TIMEOUT + Duration::from_millis(patience.into()));
        async move {
            let (tried, answer) = sent.ok_or_else(Miss::default)?;
            let (leader, may_apply) = match timeout_at(deadline, answer).await {
                Ok(Ok(answer::Response::Group(GroupResponse { kind: Some(kind) }))) => match kind {
                    group_response::Kind::Redirect(to) => (to.leader, to.may_apply),
                    answer => return Ok(answer),
                },
                Ok(Err(CallError::NotSent)) => (None, false),
                _ => (None, true),
            };
            self.retarget(route, Some(tried), leader);
            Err(Miss { may_apply })
        }
    }

    /// Attempts a request that is safe to repeat until a leader answers it.
    pub async fn ask(
        &self,
        route: &Route,
        mut request: group_request::Kind,
        deadline: Instant,
    ) -> Result<group_response::Kind, Miss> {
        let (mut backoff, mut misses) = (Backoff::default(), Miss::default());
        let mut searching = None;
        loop {
            match self.attempt(route, request.clone(), deadline).await {
                Ok(answer) => return Ok(answer),
                Err(miss) => misses.may_apply |= miss.may_apply,
            }
            // Others may be waiting for this search to end, so the leader must not hold its answer.
            if let Some(probe) = probe_in(&mut request) {
                probe.wait_ms = 0;
            }
            searching = searching.or_else(|| route.searching.try_lock().ok());
            if searching.is_none() {
                _ = timeout_at(deadline, route.searching.lock()).await;
            }
            if !backoff.wait(deadline).await {
                return Err(misses);
            }
        }
    }

    /// Moves on from `tried`, to the leader that it named or else to the next replica that is up.
    fn retarget(&self, route: &Route, tried: Option<u64>, named: Option<u64>) -> Option<Target> {
        let placement = self.view().placement(route.account, route.partition)?.clone();
        let mut target = route.target.lock();
        if target.as_ref().map(|target| target.address.replica) == tried {
            let replicas = &placement.replicas;
            let after = replicas
                .iter()
                .position(|replica| Some(replica.id) == tried)
                .map_or(0, |at| at + 1);
            let in_turn = replicas.iter().cycle().skip(after).take(replicas.len());
            let named = replicas.iter().find(|replica| Some(replica.id) == named && named != tried);
            let mut candidates = named.into_iter().chain(in_turn).map(|replica| Target {
                address: Address { group: placement.group, replica: replica.id },
                link: self.peers.link(replica.node),
            });
            *target = candidates.find(|target| target.link.health() != Health::Down);
        }
        target.clone()
    }

    /// Makes the next attempt go to another replica.
    pub(crate) fn rotate(&self, route: &Route) {
        let current = route.target.lock().as_ref().map(|target| target.address.replica);
        self.retarget(route, current, None);
    }
}
