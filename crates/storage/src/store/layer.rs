use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use zoneq_machine::Key;

/// What a row costs in memory besides its value.
const CELL_BYTES: usize = 112;

/// Changes to a table since some checkpoint began.
#[derive(Default)]
pub struct Layer {
    pub cells: BTreeMap<Key, Cell>,
    pub dropped_owners: BTreeSet<u64>,
    pub bytes: usize,
}

pub enum Cell {
    /// Nothing below this layer has the row, so deleting it leaves no trace.
    New(Bytes),
    Changed(Bytes),
    Deleted,
}

impl Cell {
    pub fn value(&self) -> Option<&Bytes> {
        match self {
            Self::New(value) | Self::Changed(value) => Some(value),
            Self::Deleted => None,
        }
    }

    fn bytes(&self) -> usize {
        CELL_BYTES + self.value().map_or(0, Bytes::len)
    }
}

impl Layer {
    /// `cell` says what the caller knows. What this layer knows of the row takes precedence.
    pub fn write(&mut self, key: Key, cell: Cell) {
        let mut slot = match self.cells.entry(key) {
            Entry::Occupied(slot) => slot,
            Entry::Vacant(slot) => return self.bytes += slot.insert(cell).bytes(),
        };
        self.bytes -= slot.get().bytes();
        let cell = match (matches!(slot.get(), Cell::New(_)), cell) {
            (true, Cell::Deleted) => return drop(slot.remove()),
            (true, Cell::New(value) | Cell::Changed(value)) => Cell::New(value),
            (false, Cell::New(value) | Cell::Changed(value)) => Cell::Changed(value),
            (false, Cell::Deleted) => Cell::Deleted,
        };
        self.bytes += cell.bytes();
        slot.insert(cell);
    }

    pub fn drop_owner(&mut self, owner: u64) {
        let owned = Key::first_of(owner)..Key::first_of(owner + 1);
        let freed = self.cells.extract_if(owned, |_, _| true).map(|(_, cell)| cell.bytes());
        self.bytes = self.bytes + CELL_BYTES - freed.sum::<usize>();
        self.dropped_owners.insert(owner);
    }
}
