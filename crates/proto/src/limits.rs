//! The limits of the public API. The client checks a message before it shares a batch with others,
//! and the server checks it again.

use std::collections::BTreeMap;

use prost::Message as _;
use prost_types::Duration;

use crate::v1::{OutgoingMessage, PropertyValue, property_value};

pub const MAX_BODY_BYTES: usize = 1 << 20;
pub const MAX_PROPERTIES_BYTES: usize = 64 << 10;
/// Messages, receipts or ids in one request.
pub const MAX_BATCH: usize = 4096;
pub const MAX_REQUEST_BYTES: usize = 4 << 20;
/// For a lease or a delay.
pub const MAX_HIDE_MS: u64 = 7 * 24 * 60 * 60 * 1000;
pub const DEFAULT_LEASE_MS: u64 = 30_000;

/// The `domain` of every `google.rpc.ErrorInfo`.
pub const ERROR_DOMAIN: &str = "zoneq";
/// The one `reason` after which a change may have been made.
pub const OUTCOME_UNKNOWN: &str = "OUTCOME_UNKNOWN";

/// A field, and what is wrong with it.
#[derive(Debug, PartialEq, Eq)]
pub struct Violation(pub &'static str, pub &'static str);

/// Rounded up, so that a short time never becomes none.
pub fn milliseconds(
    field: &'static str,
    duration: Option<Duration>,
) -> Result<Option<u64>, Violation> {
    let Some(duration) = duration else { return Ok(None) };
    let duration = std::time::Duration::try_from(duration)
        .or(Err(Violation(field, "must not be negative")))?;
    Ok(Some(duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)))
}

pub fn hide_ms(
    field: &'static str,
    duration: Option<Duration>,
    default_ms: u64,
) -> Result<u64, Violation> {
    let hide_ms = milliseconds(field, duration)?.unwrap_or(default_ms);
    if hide_ms <= MAX_HIDE_MS {
        Ok(hide_ms)
    } else {
        Err(Violation(field, "must be 7 days at most"))
    }
}

pub fn check_content(
    body: &[u8],
    properties: &BTreeMap<String, PropertyValue>,
) -> Result<(), Violation> {
    if body.len() > MAX_BODY_BYTES {
        return Err(Violation("body", "must be 1 MiB at most"));
    }
    if properties.iter().any(|(name, value)| name.is_empty() || !value.is_well_formed()) {
        return Err(Violation(
            "properties",
            "must each have a name and a value in its type's range",
        ));
    }
    let sizes = properties.iter().map(|(name, value)| name.len() + value.encoded_len());
    if sizes.sum::<usize>() > MAX_PROPERTIES_BYTES {
        return Err(Violation("properties", "must be 64 KiB at most"));
    }
    Ok(())
}

impl PropertyValue {
    /// A time outside Protobuf's range has no JSON form, so it would block receivers that use JSON.
    fn is_well_formed(&self) -> bool {
        use property_value::Kind::{DurationValue, TimestampValue};
        match &self.kind {
            Some(TimestampValue(time)) => {
                (-62_135_596_800..=253_402_300_799).contains(&time.seconds)
                    && time.normalized() == *time
            }
            Some(DurationValue(span)) => {
                span.seconds.unsigned_abs() <= 315_576_000_000 && span.normalized() == *span
            }
            kind => kind.is_some(),
        }
    }
}

impl OutgoingMessage {
    /// Returns its delay and time to live, in milliseconds.
    pub fn check(&self) -> Result<(u64, Option<u64>), Violation> {
        check_content(&self.body, &self.properties)?;
        let delay_ms = hide_ms("delay", self.delay, 0)?;
        match milliseconds("time_to_live", self.time_to_live)? {
            Some(ttl_ms) if ttl_ms <= delay_ms => {
                Err(Violation("time_to_live", "must be longer than the delay"))
            }
            ttl_ms => Ok((delay_ms, ttl_ms)),
        }
    }
}
