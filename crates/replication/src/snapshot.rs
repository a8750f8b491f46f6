//! Streams a replica's rows to one that is too far behind for the log.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use zoneq_machine::Key;
use zoneq_peer::{DialError, Health, Link, Peers};
use zoneq_proto::raft::snapshot_part::Kind;
use zoneq_proto::raft::{Address, Row, Rows, SnapshotPart, SnapshotStart};
use zoneq_storage::{RowView, Table};

use crate::state_machine::{Snapshot, SnapshotRows, read_meta};
use crate::types::Vote;
use crate::wire::Wire;

const CHUNK_BYTES: usize = 512 << 10;
/// For each chunk, and for the install.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Snapshots that one node sends at a time.
pub const MAX_SENDING: usize = 4;

/// Sends one replica's snapshots.
#[derive(Clone)]
pub struct Sender {
    peers: Arc<Peers>,
    turns: Arc<Semaphore>,
    /// Each transfer under way holds a receiver.
    active: watch::Sender<()>,
}

impl Sender {
    pub fn new(peers: Arc<Peers>, turns: Arc<Semaphore>) -> Self {
        Self { peers, turns, active: watch::Sender::default() }
    }

    pub fn is_sending(&self) -> bool {
        self.active.receiver_count() > 0
    }

    /// Returns the follower's vote.
    pub async fn send(
        &self,
        link: &Link,
        to: Address,
        vote: Vote,
        view: RowView,
    ) -> Result<Vote, DialError> {
        if link.health() == Health::Down {
            return Err(Status::unavailable("the node is down").into());
        }
        let _active = self.active.subscribe();
        let _turn = self.turns.acquire().await;
        let (parts, outgoing) = mpsc::channel(2);
        let start = SnapshotStart { to: Some(to), vote: Some(vote.to_proto()) };
        let runtime = Handle::current();
        let writing = spawn_blocking(move || {
            let send = |kind| parts.send_timeout(SnapshotPart { kind: Some(kind) }, STALL_TIMEOUT);
            write_parts(start, &view, |kind| runtime.block_on(send(kind)).ok())
        });
        let stalled = async {
            if let Ok(Some(())) = writing.await {
                sleep(STALL_TIMEOUT).await;
            }
        };
        tokio::select! {
            biased;
            vote = link.send_snapshot(&self.peers, ReceiverStream::new(outgoing)) => Ok(Wire::from_proto(vote?)),
            () = stalled => Err(Status::unavailable("the follower stopped taking the snapshot").into()),
        }
    }
}

fn write_parts(
    start: SnapshotStart,
    view: &RowView,
    send: impl Fn(Kind) -> Option<()>,
) -> Option<()> {
    send(Kind::Start(start))?;
    let (mut rows, mut bytes, mut count) = (Vec::new(), 0, 0);
    for (key, value) in view.rows() {
        bytes += Key::BYTES + value.len();
        count += 1;
        rows.push(Row { key: key.to_bytes().to_vec().into(), value });
        if bytes >= CHUNK_BYTES {
            send(Kind::Rows(Rows { rows: std::mem::take(&mut rows) }))?;
            bytes = 0;
        }
    }
    send(Kind::Rows(Rows { rows }))?;
    send(Kind::End(count))
}

/// Stages the parts that follow the start. The table is untouched until the result is installed.
pub async fn receive(
    table: &Table,
    mut parts: impl Stream<Item = Result<SnapshotPart, Status>> + Unpin,
) -> Result<Snapshot, Status> {
    let broken = || Status::data_loss("the snapshot did not arrive whole");
    let (mut staging, mut count) = (table.stage(), 0);
    loop {
        let rows = match parts.try_next().await?.and_then(|part| part.kind) {
            Some(Kind::Rows(Rows { rows })) => rows,
            Some(Kind::End(sent)) if sent == count => break,
            _ => return Err(broken()),
        };
        count += rows.len() as u64;
        let rows = rows.into_iter().map(|row| Some((Key::from_bytes(&row.key)?, row.value)));
        let rows: Vec<_> = rows.collect::<Option<_>>().ok_or_else(broken)?;
        let write = move || {
            staging.write(rows);
            staging
        };
        staging = spawn_blocking(write).await.map_err(|_| broken())?;
    }
    Ok(Snapshot {
        meta: read_meta(|key| staging.get(key)),
        snapshot: SnapshotRows::Received(staging),
    })
}
