use bytes::Bytes;
use prost::Message;

use crate::Key;

/// A sorted map. No method can fail, because the first disk error ends the process.
pub trait Rows {
    fn get(&self, key: Key) -> Option<Bytes>;

    /// Up to `limit` rows, from `from` to the end of its table.
    fn scan(&self, from: Key, limit: usize) -> Vec<(Key, Bytes)>;

    /// Writes a row that the caller knows to be absent, which makes deleting it soon after free.
    fn insert(&mut self, key: Key, value: Bytes);

    fn put(&mut self, key: Key, value: Bytes);

    fn delete(&mut self, key: Key);

    /// Deletes all of an owner's rows in one step. The owner must never be used again.
    fn drop_owner(&mut self, owner: u64);
}

impl dyn Rows + '_ {
    pub fn load<T: Message + Default>(&self, key: Key) -> Option<T> {
        self.get(key).map(decode_row)
    }

    pub fn store(&mut self, key: Key, row: &impl Message) {
        self.put(key, row.encode_to_vec().into());
    }

    pub fn store_new(&mut self, key: Key, row: &impl Message) {
        self.insert(key, row.encode_to_vec().into());
    }
}

pub fn decode_row<T: Message + Default>(value: Bytes) -> T {
    T::decode(value).expect("rows are authenticated, and a table holds one type")
}
