//! Opening a data directory, and replacing a table's rows.

use std::fs;

use futures::executor::block_on;
use tempfile::TempDir;
use zoneq_machine::{Key, Rows};
use zoneq_proto::catalog::Charter;
use zoneq_storage::{DataDirectory, OpenError, Options};

fn open(folder: &TempDir) -> Result<DataDirectory, OpenError> {
    DataDirectory::open(folder.path(), &Options::new([7; 32], "r", "z"))
}

fn key(major: u64) -> Key {
    Key::new(1, 1, major, 0)
}

#[test]
fn a_directory_keeps_its_node_id_and_its_first_cluster() {
    let folder = TempDir::new().unwrap();
    let charter = |cluster| Charter { cluster, ..Charter::default() };
    let disk = open(&folder).unwrap();
    let id = disk.node_id();
    assert_eq!([disk.join(charter(1)), disk.join(charter(2))], [charter(1), charter(1)]);
    drop(disk);
    let disk = open(&folder).unwrap();
    assert_eq!((disk.node_id(), disk.charter()), (id, Some(charter(1))));
    assert_ne!(open(&TempDir::new().unwrap()).unwrap().node_id(), id);
}

#[test]
fn a_directory_with_a_part_missing_is_refused() {
    for part in ["identity", "log", "rows"] {
        let folder = TempDir::new().unwrap();
        drop(open(&folder).unwrap());
        fs::rename(folder.path().join(part), folder.path().join("elsewhere")).unwrap();
        assert!(matches!(open(&folder), Err(OpenError::Damaged(_))), "{part}");
    }
}

#[test]
fn a_newer_format_is_refused() {
    let folder = TempDir::new().unwrap();
    drop(open(&folder).unwrap());
    let path = folder.path().join("identity");
    let mut identity = fs::read(&path).unwrap();
    assert_eq!(identity[..2], [8, 1], "field 1 is the version");
    identity[1] = 2;
    fs::write(&path, identity).unwrap();
    assert!(open(&folder).err().unwrap().to_string().contains("run a newer zoneq"));
}

#[test]
fn an_install_replaces_every_row_or_none() {
    let folder = TempDir::new().unwrap();
    let contents =
        |disk: &DataDirectory, replica| disk.store.table(replica).lock().scan(key(0), usize::MAX);
    let disk = open(&folder).unwrap();
    for replica in [1, 2] {
        disk.store.table(replica).lock().put(key(1), "old".into());
    }
    let mut unfinished = disk.store.table(1).stage();
    unfinished.write([(key(2), "staged".into())]);
    block_on(disk.store.checkpoint());
    drop((unfinished, disk));

    let disk = open(&folder).unwrap();
    assert_eq!(contents(&disk, 1), [(key(1), "old".into())]);
    let table = disk.store.table(1);
    let earlier = table.view().unwrap();
    table.lock().put(key(3), "buffered".into());
    let mut staging = table.stage();
    staging.write([(key(4), "new".into())]);
    block_on(table.install(staging));
    assert_eq!(contents(&disk, 1), [(key(4), "new".into())]);
    assert_eq!(earlier.rows().collect::<Vec<_>>(), [(key(1), "old".into())]);
    drop((earlier, table, disk));

    let disk = open(&folder).unwrap();
    assert_eq!(contents(&disk, 1), [(key(4), "new".into())]);
    assert_eq!(contents(&disk, 2), [(key(1), "old".into())]);
}

#[test]
fn short_lived_rows_never_reach_rocksdb() {
    let folder = TempDir::new().unwrap();
    let disk = open(&folder).unwrap();
    let table = disk.store.table(1);
    for major in 0..1000 {
        table.lock().insert(key(major), "brief".into());
        table.lock().put(key(major), "changed".into());
        table.lock().delete(key(major));
    }
    assert!(block_on(table.checkpoint()).is_none(), "there was something to write");
}
