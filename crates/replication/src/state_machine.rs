//! Applies committed entries to a machine and its rows.
//!
//! What openraft calls a snapshot is a checkpoint of the rows: building one copies nothing.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use zoneq_machine::{Key, Machine, Rows, Unreadable, decode_row};
use zoneq_storage::{RowView, Staging, Table, fatal};

use crate::types::{Command, Entry, LogId, Reply, SnapshotMeta, StoredMembership, Types};
use crate::wire::Wire;

// They change under the same lock as an entry's effects, so no checkpoint has one without the
// other.
const APPLIED: Key = Key::new(Key::ROOT, 0, 0, 0);
const MEMBERSHIP: Key = Key::new(Key::ROOT, 0, 1, 0);

pub type Snapshot = SnapshotOf<Types, SnapshotRows>;

pub enum SnapshotRows {
    /// None if nothing has been applied.
    Local(Option<RowView>),
    Received(Staging),
}

pub fn read_meta(get: impl Fn(Key) -> Option<Bytes>) -> SnapshotMeta {
    SnapshotMeta {
        last_log_id: get(APPLIED).map(decode_row).map(Wire::from_proto),
        last_membership: get(MEMBERSHIP).map(decode_row).map(Wire::from_proto).unwrap_or_default(),
    }
}

fn snapshot_of(view: Option<RowView>) -> Snapshot {
    let meta = read_meta(|key| view.as_ref()?.get(key));
    Snapshot { meta, snapshot: SnapshotRows::Local(view) }
}

/// A machine with its rows.
pub struct Loaded<M> {
    table: Table,
    /// None while a snapshot replaces the rows.
    machine: Mutex<Option<M>>,
}

impl<M: Machine> Loaded<M> {
    pub fn new(table: Table) -> Arc<Self> {
        let loaded = Self { table, machine: Mutex::new(None) };
        loaded.reload();
        loaded.into()
    }

    pub fn read<T>(&self, read: impl FnOnce(&M, &dyn Rows) -> T) -> Option<T> {
        Some(read(self.machine.lock().as_ref()?, &self.table.lock()))
    }
}

/// A `Loaded` of any machine.
pub trait Applier: Send + Sync + 'static {
    fn table(&self) -> &Table;
    fn apply(&self, entry: Entry, awaited: bool) -> Reply;
    fn unload(&self);
    fn reload(&self);
}

impl<M: Machine> Applier for Loaded<M> {
    fn table(&self) -> &Table {
        &self.table
    }

    fn apply(&self, entry: Entry, awaited: bool) -> Reply {
        let mut machine = self.machine.lock();
        let rows: &mut dyn Rows = &mut self.table.lock();
        rows.store(APPLIED, &entry.log_id.to_proto());
        match entry.payload {
            EntryPayload::Blank => None,
            EntryPayload::Membership(members) => {
                rows.store(
                    MEMBERSHIP,
                    &StoredMembership::new(Some(entry.log_id), members).to_proto(),
                );
                None
            }
            EntryPayload::Normal(Command(bytes)) => {
                let machine = machine.as_mut().expect("openraft does not apply during an install");
                Some(Box::new(machine.apply(rows, bytes, awaited).unwrap_or_else(cannot_go_on)))
            }
        }
    }

    fn unload(&self) {
        *self.machine.lock() = None;
    }

    fn reload(&self) {
        let machine = M::load(&self.table.lock()).unwrap_or_else(cannot_go_on);
        *self.machine.lock() = Some(machine);
    }
}

fn cannot_go_on<T>(error: Unreadable) -> T {
    fatal("reading a replica's data", error)
}

#[derive(Clone)]
pub struct StateMachine(pub Arc<dyn Applier>);

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotRows;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let rows = self.0.table().lock();
        let meta = read_meta(|key| rows.get(key));
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.0.table().store().room().await;
            let reply = self.0.apply(entry, responder.is_some());
            if let Some(responder) = responder {
                responder.send(reply);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, rows: SnapshotRows) -> io::Result<()> {
        let table = self.0.table();
        let staging = match rows {
            SnapshotRows::Received(staging) => staging,
            SnapshotRows::Local(view) => {
                let mut staging = table.stage();
                staging.write(view.iter().flat_map(RowView::rows));
                staging
            }
        };
        self.0.unload();
        table.install(staging).await;
        self.0.reload();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.0.table().view().map(|view| snapshot_of(Some(view))))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotRows;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(snapshot_of(self.0.table().checkpoint().await))
    }
}
