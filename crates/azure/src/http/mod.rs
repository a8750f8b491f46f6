//! HTTP/1.1 over `httparse`.
//!
//! hyper folds header names to lower case and has no public way to see or set their spelling, but
//! metadata travels in header names and must keep its case.

mod head;
mod response;
mod wire;

pub use head::Head;
pub use response::Response;
pub use wire::{Broken, Wire};
