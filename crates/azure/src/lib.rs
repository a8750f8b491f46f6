//! Azure Queue Storage's REST protocol, in front of a router.

mod error;
mod execute;
mod http;
mod message_text;
mod metadata;
mod operation;
mod query;
mod service;
mod shared_key;
mod xml;

pub use service::Service;
