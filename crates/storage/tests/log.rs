//! The shared log across restarts, torn writes and damage.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use futures::FutureExt;
use futures::executor::block_on;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;
use zoneq_proto::raft::{Entry, LogId, Vote, entry};
use zoneq_storage::{DataDirectory, OpenError, Options, ReplicaLog};

const LIMIT_BYTES: u64 = 128 << 10;
const BLOCK: usize = 4096;

fn open(folder: &Path) -> Result<DataDirectory, OpenError> {
    DataDirectory::open(
        folder,
        &Options { log_bytes: LIMIT_BYTES, ..Options::new([7; 32], "r", "z") },
    )
}

fn id(index: u64) -> LogId {
    LogId { term: 1, leader: 1, index }
}

fn entry(index: u64, bytes: usize) -> Entry {
    Entry {
        id: Some(id(index)),
        payload: Some(entry::Payload::Command(vec![bytes as u8; bytes].into())),
    }
}

fn indexes(log: &ReplicaLog) -> Vec<u64> {
    log.entries(.., usize::MAX).iter().map(Entry::index).collect()
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder.join("log")).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Closes a log of several segments, with one frame for each entry.
fn written(entries: u64, bytes: usize) -> TempDir {
    let folder = TempDir::new().unwrap();
    let disk = open(folder.path()).unwrap();
    for index in 0..entries {
        disk.log.replica(1).append([entry(index, bytes)]);
        block_on(disk.log.sync());
    }
    folder
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn is_damaged(folder: &TempDir) -> bool {
    matches!(open(folder.path()), Err(OpenError::Damaged(_)))
}

#[test]
fn an_unfinished_last_write_is_dropped_whichever_blocks_reached_the_disk() {
    for lost_block in [0, 1] {
        // The opening frame takes block 0, and the one entry the next two.
        let folder = written(1, 5000);
        edit(&segments(folder.path())[0], |file| {
            file[3 * BLOCK..].fill(0);
            file[(1 + lost_block) * BLOCK..][..BLOCK].fill(0);
        });
        let disk = open(folder.path()).unwrap();
        assert_eq!(indexes(&disk.log.replica(1)), []);
        disk.log.replica(1).append([entry(0, 9)]);
        drop(disk);
        assert_eq!(
            open(folder.path()).unwrap().log.replica(1).entries(.., usize::MAX),
            [entry(0, 9)]
        );
    }
}

#[test]
fn damage_to_any_synced_frame_is_refused() {
    // Three segments of four frames. The very last is the empty one that closing writes.
    for frame in 0..11 {
        let folder = written(10, 100);
        edit(&segments(folder.path())[frame / 4], |file| file[frame % 4 * BLOCK + 30] ^= 1);
        assert!(is_damaged(&folder), "frame {frame}");
    }
    let folder = written(10, 100);
    edit(&segments(folder.path())[2], |file| file[2 * BLOCK + 100] ^= 1);
    assert!(is_damaged(&folder));
}

#[test]
fn a_missing_or_shortened_segment_is_refused() {
    for position in [0, 1] {
        let folder = written(10, 100);
        fs::remove_file(&segments(folder.path())[position]).unwrap();
        assert!(is_damaged(&folder));
        let folder = written(10, 100);
        edit(&segments(folder.path())[position], |file| file.truncate(2 * BLOCK));
        assert!(is_damaged(&folder));
    }
}

#[derive(Clone, Debug)]
enum Change {
    Append(usize),
    Vote(u64),
    DropLast,
    Sync,
    Reopen,
}

#[derive(Default)]
struct Model {
    entries: BTreeMap<u64, Entry>,
    next: u64,
    vote: Option<Vote>,
    purged: Option<LogId>,
}

fn reclaim(disk: &DataDirectory, models: &mut [Model; 3]) {
    let Some(cut) = disk.log.oversize().now_or_never() else { return };
    // Replica 0 never purges, so its few entries have to be copied forward.
    for &(replica, index) in cut.purges.iter().filter(|(replica, _)| *replica != 0) {
        disk.log.replica(replica).purge_through(id(index));
        let model = &mut models[replica as usize];
        (model.entries, model.purged) = (model.entries.split_off(&(index + 1)), Some(id(index)));
    }
    assert!(disk.log.release(&cut));
    assert!(disk.log.bytes() < LIMIT_BYTES);
}

fn check(changes: Vec<(u64, Change)>) {
    let folder = TempDir::new().unwrap();
    let (mut disk, mut models) = (open(folder.path()).unwrap(), <[Model; 3]>::default());
    for (replica, change) in changes.into_iter().chain([(0, Change::Reopen)]) {
        let (log, model) = (disk.log.replica(replica), &mut models[replica as usize]);
        match change {
            Change::Append(bytes) => {
                let new = entry(model.next, if replica == 0 { bytes % 16 } else { bytes });
                log.append([new.clone()]);
                model.entries.insert(model.next, new);
                model.next += 1;
            }
            Change::Vote(term) => {
                log.save_vote(*model.vote.insert(Vote { term, ..Vote::default() }))
            }
            Change::DropLast => {
                model.next = model.entries.pop_last().map_or(model.next, |(index, _)| index);
                log.truncate_from(model.next);
            }
            Change::Sync => {
                block_on(disk.log.sync());
                reclaim(&disk, &mut models);
            }
            Change::Reopen => {
                drop((log, disk));
                disk = open(folder.path()).unwrap();
            }
        }
        for (replica, model) in (0..).zip(&models) {
            let log = disk.log.replica(replica);
            assert!(log.entries(.., usize::MAX).iter().eq(model.entries.values()));
            assert_eq!((log.vote(), log.purged()), (model.vote, model.purged));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn replicas_keep_their_logs_as_segments_are_reclaimed(changes in vec((0..3_u64, prop_oneof![
        30 => (0..3000_usize).prop_map(Change::Append),
        1 => any::<u64>().prop_map(Change::Vote),
        5 => Just(Change::DropLast),
        25 => Just(Change::Sync),
        1 => Just(Change::Reopen),
    ]), 100..300)) {
        check(changes);
    }
}
