use std::sync::Arc;
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};
use zoneq_catalog::View;
use zoneq_peer::{Address, Peers};
use zoneq_proto::FORMAT_VERSION;
use zoneq_proto::catalog::{
    Changes, Charter, Command, Refusal, Reply, Watch, command, record, reply,
};
use zoneq_proto::peer::{group_request, group_response};

use crate::{Miss, Route};

const WATCH_RETRY: Duration = Duration::from_millis(25);

pub struct Directory {
    pub(crate) peers: Arc<Peers>,
    pub(crate) seeds: Vec<Address>,
    pub(crate) charter: watch::Sender<Option<Charter>>,
    /// No catalog replica answers, perhaps because every address has changed.
    pub(crate) lost: Notify,
    view: RwLock<View>,
    revision: watch::Sender<u64>,
    catalog: Route,
    /// When the latest refresh that succeeded had begun.
    refreshed: Mutex<Option<Instant>>,
}

#[derive(Debug)]
pub enum Failure {
    Refused(Refusal),
    Missed(Miss),
}

impl Directory {
    pub fn new(peers: Arc<Peers>, seeds: Vec<Address>) -> Arc<Self> {
        Arc::new(Self {
            peers,
            seeds,
            charter: watch::Sender::new(None),
            lost: Notify::new(),
            view: RwLock::default(),
            revision: watch::Sender::new(0),
            catalog: Route::new(0, 0),
            refreshed: Mutex::new(None),
        })
    }

    pub fn peers(&self) -> &Arc<Peers> {
        &self.peers
    }

    /// It may lag the catalog. Hold it only briefly.
    pub fn view(&self) -> RwLockReadGuard<'_, View> {
        self.view.read()
    }

    pub fn revisions(&self) -> watch::Receiver<u64> {
        self.revision.subscribe()
    }

    /// None until this process has joined a cluster.
    pub fn charter(&self) -> Option<Charter> {
        self.charter.borrow().clone()
    }

    pub async fn joined(&self) -> Charter {
        let charter = self.charter.subscribe().wait_for(Option::is_some).await.map(|c| c.clone());
        charter.ok().flatten().expect("this holds the sender")
    }

    /// Joins a cluster, unless this process has joined one.
    pub fn enter(&self, charter: Charter) {
        self.charter.send_if_modified(|own| {
            let is_first = own.is_none();
            if is_first {
                self.peers.enter(charter.cluster);
                charter.nodes.iter().for_each(|node| self.peers.register(node));
                *self.view.write() = View::from_charter(&charter);
                *own = Some(charter);
            }
            is_first
        });
    }

    /// Keeps the view current, for as long as any replica of the catalog is up.
    pub(crate) async fn follow(&self) -> ! {
        self.joined().await;
        let route = Route::new(0, 0);
        loop {
            let far_off = Instant::now() + Duration::from_secs(60);
            match self.attempt(&route, self.watch(false), far_off).await {
                // That replica may be cut off from the rest.
                Ok(group_response::Kind::Changes(none)) if none.records.is_empty() => {
                    self.rotate(&route)
                }
                Ok(group_response::Kind::Changes(changes)) => self.learn(changes),
                _ => {
                    self.lost.notify_one();
                    sleep(WATCH_RETRY).await;
                }
            }
        }
    }

    /// Brings in every change that the catalog had made when this was called.
    pub async fn refresh(&self, deadline: Instant) -> Result<(), Miss> {
        let asked = Instant::now();
        // Callers that wait here are all served by the next refresh.
        let mut refreshed =
            timeout_at(deadline, self.refreshed.lock()).await.or(Err(Miss::default()))?;
        while refreshed.is_none_or(|begun| begun <= asked) {
            let begun = Instant::now();
            let answer = self.ask(&self.catalog, self.watch(true), deadline).await;
            let Ok(group_response::Kind::Changes(changes)) = answer else {
                return Err(Miss::default());
            };
            if !changes.partial {
                *refreshed = Some(begun);
            }
            self.learn(changes);
        }
        Ok(())
    }

    /// Changes the catalog, and returns once the view shows it.
    pub async fn command(&self, kind: command::Kind, deadline: Instant) -> Result<(), Failure> {
        let command = Command { version: FORMAT_VERSION, kind: Some(kind) };
        let answer =
            self.ask(&self.catalog, group_request::Kind::CatalogCommand(command), deadline);
        let unknown = Failure::Missed(Miss { may_apply: true });
        match answer.await.map_err(Failure::Missed)? {
            group_response::Kind::CatalogReply(Reply { kind: Some(kind) }) => match kind {
                reply::Kind::Refusal(refusal) => Err(Failure::Refused(refusal)),
                reply::Kind::Revision(revision) if revision <= *self.revision.borrow() => Ok(()),
                reply::Kind::Revision(_) => self.refresh(deadline).await.or(Err(unknown)),
            },
            _ => Err(unknown),
        }
    }

    fn watch(&self, linearizable: bool) -> group_request::Kind {
        group_request::Kind::Watch(Watch { after_revision: *self.revision.borrow(), linearizable })
    }

    fn learn(&self, changes: Changes) {
        let mut view = self.view.write();
        let known = view.revision();
        for record in changes.records.into_iter().filter(|record| record.revision > known) {
            if let Some(record::Kind::Node(node)) = &record.kind {
                self.peers.register(node);
            }
            view.learn(record);
        }
        if view.revision() > known {
            self.revision.send_replace(view.revision());
        }
    }
}
