//! The state machine that knows a cluster's nodes and accounts, and where each replica lives.
//!
//! Nothing here does I/O, reads a clock or draws a random number.

mod catalog;
mod placement;
mod ring;
mod view;

pub use catalog::{Catalog, DEFAULT_PARTITIONS};
pub use placement::found;
pub use view::{AccountView, Load, View};
