use std::collections::HashSet;

use zoneq_proto::queue::{Metadata, Pair};

use crate::error::ApiError;
use crate::http::Head;

pub const PREFIX: &str = "x-ms-meta-";
/// Of names and values together.
const MAX_BYTES: usize = 8 << 10;

pub fn parse(head: &Head) -> Result<Metadata, ApiError> {
    let (mut pairs, mut names, mut bytes) = (Vec::new(), HashSet::new(), 0);
    for (name, value) in head.prefixed(PREFIX) {
        let first = name.bytes().next().ok_or_else(|| ApiError::empty_metadata_key(value))?;
        let is_identifier =
            !first.is_ascii_digit() && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
        if !is_identifier || !names.insert(name.to_ascii_lowercase()) {
            return Err(ApiError::invalid_metadata());
        }
        bytes += name.len() + value.len();
        pairs.push(Pair { name: name.into(), value: value.as_bytes().to_vec().into() });
    }
    if bytes > MAX_BYTES { Err(ApiError::metadata_too_large()) } else { Ok(Metadata { pairs }) }
}

/// Clients disagree on how to send and to sign anything but ASCII. So this is checked before the
/// signature, which would otherwise take the blame.
pub fn check_encoding(head: &Head) -> Result<(), ApiError> {
    if head.prefixed(PREFIX).all(|(_, value)| value.is_ascii()) {
        Ok(())
    } else {
        Err(ApiError::invalid_metadata().with("Reason", "Metadata values must be ASCII"))
    }
}
