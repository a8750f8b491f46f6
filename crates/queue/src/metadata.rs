//! Azure's rules for a queue's metadata. They hold for every API, since REST carries it in headers.

use std::collections::HashSet;

use zoneq_proto::queue::{Metadata, Pair};

/// Of names and values together.
const MAX_BYTES: usize = 8 << 10;

#[derive(Debug, thiserror::Error)]
pub enum BadMetadata {
    #[error("names must be identifiers that differ by more than case")]
    Name,
    #[error("values must be printable ASCII, with no space at either end")]
    Value,
    #[error("names and values must be 8 KiB at most in all")]
    Size,
}

pub fn check_metadata(metadata: &Metadata) -> Result<(), BadMetadata> {
    let (mut names, mut bytes) = (HashSet::new(), 0);
    for Pair { name, value } in &metadata.pairs {
        let is_identifier = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
        if !is_identifier || !names.insert(name.to_ascii_lowercase()) {
            return Err(BadMetadata::Name);
        }
        if value.trim_ascii() != value || !value.iter().all(|c| matches!(c, b'\t' | b' '..=b'~')) {
            return Err(BadMetadata::Value);
        }
        bytes += name.len() + value.len();
    }
    if bytes > MAX_BYTES { Err(BadMetadata::Size) } else { Ok(()) }
}
