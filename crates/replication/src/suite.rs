//! openraft's storage suite, over the real log and store.

use bytes::Bytes;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;
use zoneq_machine::{Machine, Rows, Unreadable};
use zoneq_storage::{DataDirectory, Options};

use crate::log_store::LogStore;
use crate::state_machine::{Loaded, StateMachine};
use crate::types::Types;

struct Inert;

impl Machine for Inert {
    type Reply = ();

    fn load(_: &dyn Rows) -> Result<Self, Unreadable> {
        Ok(Self)
    }

    fn apply(&mut self, _: &mut dyn Rows, _: Bytes, _: bool) -> Result<(), Unreadable> {
        Ok(())
    }
}

struct OnDisk;

type Guard = (DataDirectory, TempDir);

impl StoreBuilder<Types, LogStore, StateMachine, Guard> for OnDisk {
    async fn build(&self) -> Result<(Guard, LogStore, StateMachine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let disk = DataDirectory::open(folder.path(), &Options::new([7; 32], "r", "z")).unwrap();
        let log = LogStore(disk.log.replica(1));
        let machine = StateMachine(Loaded::<Inert>::new(disk.store.table(1)));
        Ok(((disk, folder), log, machine))
    }
}

#[tokio::test]
async fn both_stores_pass_openrafts_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}
