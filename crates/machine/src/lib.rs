//! The contract between the pure state machines and the layers that store and replicate them.

mod key;
mod rows;

use bytes::Bytes;
use zoneq_proto::FORMAT_VERSION;

pub use key::Key;
pub use rows::{Rows, decode_row};

/// A deterministic function of its rows and the entries applied to it.
pub trait Machine: Send + 'static {
    type Reply: Send + Sync + 'static;

    /// Rebuilds whatever the machine keeps in memory.
    fn load(rows: &dyn Rows) -> Result<Self, Unreadable>
    where
        Self: Sized;

    /// Applies one committed entry. Bad commands are refused in the reply; an error means
    /// that this program cannot tell what other replicas did, so it must stop.
    ///
    /// `awaited` is false when nobody will read the reply. It never affects the rows.
    fn apply(
        &mut self,
        rows: &mut dyn Rows,
        entry: Bytes,
        awaited: bool,
    ) -> Result<Self::Reply, Unreadable>;
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "the data has format version {0}, and this zoneq knows versions up to {FORMAT_VERSION}; \
         run a newer zoneq"
    )]
    Newer(u32),
    #[error("a log entry cannot be decoded: {0}")]
    Malformed(#[from] prost::DecodeError),
}

pub fn check_version(version: u32) -> Result<(), Unreadable> {
    if version > FORMAT_VERSION { Err(Unreadable::Newer(version)) } else { Ok(()) }
}
