//! What every process knows of its cluster: how to find it, a copy of its catalog, and the way to
//! each group's leader.

mod directory;
mod discovery;
mod route;

pub use directory::{Directory, Failure};
pub use discovery::{CannotFound, Stranger};
pub use route::{Backoff, Miss, Route};
