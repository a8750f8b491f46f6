use zoneq_proto::queue::{Metadata, Pair};
use zoneq_queue::{BadMetadata, check_metadata};

use crate::error::ApiError;
use crate::http::Head;

pub const PREFIX: &str = "x-ms-meta-";

pub fn parse(head: &Head) -> Result<Metadata, ApiError> {
    let pair = |(name, value): (&str, &str)| match name {
        "" => Err(ApiError::empty_metadata_key(value)),
        _ => Ok(Pair { name: name.into(), value: value.to_owned().into() }),
    };
    let metadata = Metadata { pairs: head.prefixed(PREFIX).map(pair).collect::<Result<_, _>>()? };
    match check_metadata(&metadata) {
        Ok(()) => Ok(metadata),
        Err(BadMetadata::Size) => Err(ApiError::metadata_too_large()),
        Err(BadMetadata::Name | BadMetadata::Value) => Err(ApiError::invalid_metadata()),
    }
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
