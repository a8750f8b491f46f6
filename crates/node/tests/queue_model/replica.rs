//! A partition over the real store, with a list of entries in place of Raft.

use bytes::Bytes;
use futures::executor::block_on;
use prost::Message as _;
use tempfile::TempDir;
use zoneq_machine::{Key, Machine, Rows};
use zoneq_proto::queue::command::Action;
use zoneq_proto::queue::{
    Batch, Command, Commands, Entry, Nothing, Proposal, Query, Reply, answer, outcome, proposal,
    query, reply,
};
use zoneq_queue::Partition;
use zoneq_storage::{DataDirectory, Options, Table};

const APPLIED: Key = Key::new(Key::ROOT, 0, 0, 0);

pub struct Replica {
    pub now_ms: u64,
    pub machine: Partition,
    pub session: u64,
    next_batch: u64,
    log: Vec<(Bytes, Vec<Reply>)>,
    open: Option<(Table, DataDirectory)>,
    folder: TempDir,
    buffer_bytes: usize,
}

fn open(folder: &TempDir, buffer_bytes: usize) -> (Partition, Option<(Table, DataDirectory)>) {
    let options = Options { buffer_bytes, ..Options::new([7; 32], "r", "z") };
    let disk = DataDirectory::open(folder.path(), &options).unwrap();
    let table = disk.store.table(1);
    let machine = Partition::load(&table.lock()).unwrap();
    (machine, Some((table, disk)))
}

impl Replica {
    /// With a small buffer, checkpoints also run by themselves, beside the entries.
    pub fn new(buffer_bytes: usize) -> Self {
        let folder = TempDir::new().unwrap();
        let (machine, open) = open(&folder, buffer_bytes);
        let (now_ms, log) = (1_000_000, Vec::new());
        let mut replica =
            Self { now_ms, machine, session: 0, next_batch: 0, log, open, folder, buffer_bytes };
        replica.open_session();
        replica
    }

    pub fn table(&self) -> &Table {
        &self.open.as_ref().unwrap().0
    }

    pub fn open_session(&mut self) {
        let opened = self.propose(proposal::Kind::OpenSession(Nothing {}));
        let reply::Kind::SessionOpened(session) = opened else { panic!("{opened:?}") };
        (self.session, self.next_batch) = (session, 0);
    }

    pub fn checkpoint(&self) {
        block_on(self.table().checkpoint());
    }

    /// Loses the buffer, and applies again what the last checkpoint lacks.
    pub fn crash(&mut self) {
        self.open = None;
        (self.machine, self.open) = open(&self.folder, self.buffer_bytes);
        let applied = (&self.table().lock() as &dyn Rows).load::<u64>(APPLIED).unwrap_or(0);
        for (entry, first_replies) in self.log.split_off(applied as usize) {
            assert_eq!(self.apply(entry), first_replies);
        }
    }

    fn apply(&mut self, entry: Bytes) -> Vec<Reply> {
        let rows: &mut dyn Rows = &mut self.open.as_ref().unwrap().0.lock();
        let replies = self.machine.apply(rows, entry.clone(), true).unwrap().replies;
        self.log.push((entry, replies.clone()));
        rows.store(APPLIED, &(self.log.len() as u64));
        replies
    }

    fn append(&mut self, proposals: Vec<Proposal>) -> Vec<Reply> {
        let (time_ms, seed_low) = (self.now_ms, self.log.len() as u64);
        let entry = Entry { version: 1, time_ms, seed_high: 1, seed_low, epoch: 256, proposals };
        self.apply(entry.encode_to_vec().into())
    }

    pub fn tick(&mut self) {
        self.append(Vec::new());
    }

    pub fn propose(&mut self, kind: proposal::Kind) -> reply::Kind {
        self.append(vec![Proposal { kind: Some(kind) }]).remove(0).kind.unwrap()
    }

    pub fn batch(&mut self, commands: Vec<(&str, Action)>) -> Batch {
        let command =
            |(queue, action): (&str, _)| Command { queue: queue.into(), action: Some(action) };
        let commands = Commands { commands: commands.into_iter().map(command).collect() };
        let number = self.next_batch;
        self.next_batch += 1;
        Batch {
            session: self.session,
            number,
            answered_below: number,
            commands: commands.encode_to_vec().into(),
        }
    }

    pub fn submit(&mut self, batch: Batch) -> Vec<outcome::Kind> {
        let replied = self.propose(proposal::Kind::Batch(batch));
        let reply::Kind::Outcomes(all) = replied else { panic!("{replied:?}") };
        all.outcomes.into_iter().map(|outcome| outcome.kind.unwrap()).collect()
    }

    pub fn run(&mut self, queue: &str, action: Action) -> outcome::Kind {
        let batch = self.batch(vec![(queue, action)]);
        self.submit(batch).remove(0)
    }

    /// Ticks first if the partition asks for that, as a leader does.
    pub fn query(&mut self, queue: &str, kind: query::Kind) -> answer::Kind {
        let query = Query { queue: queue.into(), kind: Some(kind) };
        for _ in 0..100 {
            if let Some(answer) = self.machine.query(&self.table().lock(), &query, self.now_ms) {
                return answer.kind.unwrap();
            }
            self.tick();
        }
        panic!("the timers never run out")
    }

    pub fn stored_rows(&self) -> usize {
        block_on(self.table().checkpoint()).unwrap().rows().count()
    }
}
