//! Works out what a request asks for, and checks all of it.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use prost::Message as _;
use uuid::Uuid;
use zoneq_proto::queue::{Body, Change, Claim, List, Metadata, NewMessage, Receive};
use zoneq_queue::{QueueName, Receipt, id_from_u128};

use crate::error::ApiError;
use crate::http::Head;
use crate::message_text::{self, MAX_TEXT_BYTES};
use crate::metadata;
use crate::query::Query;

const WEEK_SECONDS: u32 = 7 * 24 * 60 * 60;
const DEFAULT_LEASE_SECONDS: u32 = 30;
const MAX_MESSAGES: u32 = 32;
const MAX_PAGE: u32 = 5000;
const VISIBILITY: &str = "visibilitytimeout";

pub enum Operation {
    List(List),
    Queue(QueueName, QueueOperation),
}

pub enum QueueOperation {
    Create(Metadata),
    Delete,
    GetMetadata,
    SetMetadata(Metadata),
    Put(NewMessage),
    Get(Receive),
    Peek(u32),
    Clear,
    Update(Change),
    DeleteMessage(Claim),
}

/// A path-style path's account, and the rest of it.
pub fn split_account(path: &str) -> (&str, &str) {
    let path = path.trim_start_matches('/');
    path.split_once('/').unwrap_or((path, ""))
}

impl Operation {
    pub fn parse(head: &Head, query: &Query, body: &[u8]) -> Result<Self, ApiError> {
        let (account, rest) = split_account(head.path);
        // An endpoint that ends in a slash makes some clients double it.
        let mut segments = rest.split('/').filter(|segment| !segment.is_empty());
        let comp = query.get("comp");
        let unknown_comp = || query.invalid("comp", "");
        let Some(queue) = segments.next() else {
            return match (head.method, comp) {
                ("GET", Some("list")) => Ok(Self::List(list(account, query)?)),
                (_, Some("list")) => Err(ApiError::unsupported_verb()),
                _ => Err(unknown_comp()),
            };
        };
        let queue = percent_decode_str(queue).decode_utf8_lossy().parse()?;
        let below = (segments.next(), segments.next());
        if below.0.is_some_and(|name| name != "messages") || segments.next().is_some() {
            return Err(ApiError::invalid_uri());
        }
        use QueueOperation::*;
        let operation = match (below, comp, head.method) {
            ((None, _), None, "PUT") => Create(metadata::parse(head)?),
            // It was meant to clear a queue, whose name is missing.
            ((None, _), None, "DELETE") if rest == "/messages" => {
                return Err(ApiError::invalid_uri());
            }
            ((None, _), None, "DELETE") => Delete,
            ((None, _), Some("metadata"), "GET" | "HEAD") => GetMetadata,
            ((None, _), Some("metadata"), "PUT") => SetMetadata(metadata::parse(head)?),
            ((Some(_), None), None, "POST") => Put(new_message(query, body)?),
            ((Some(_), None), None, "GET") => get_or_peek(query)?,
            // It was meant for one message, whose id is missing. Clearing would lose all the
            // others.
            ((Some(_), None), None, "DELETE") if query.get("popreceipt").is_some() => {
                return Err(ApiError::invalid_uri());
            }
            ((Some(_), None), None, "DELETE") => Clear,
            ((_, Some(id)), None, "PUT") => Update(change(id, query, body)?),
            ((_, Some(id)), None, "DELETE") => DeleteMessage(claim(id, query)?),
            (_, None, _) | ((None, _), Some("metadata"), _) => {
                return Err(ApiError::unsupported_verb());
            }
            _ => return Err(unknown_comp()),
        };
        Ok(Self::Queue(queue, operation))
    }
}

fn list(account: &str, query: &Query) -> Result<List, ApiError> {
    let from = match query.get("marker").unwrap_or_default() {
        "" => "",
        marker => match split_account(marker) {
            (owner, name) if owner == account && marker.starts_with('/') => name,
            _ => return Err(ApiError::invalid_marker()),
        },
    };
    let with_metadata = match query.get("include").unwrap_or_default() {
        "" => false,
        value if value.eq_ignore_ascii_case("metadata") => true,
        _ => return Err(query.invalid("include", "The only value is metadata")),
    };
    Ok(List {
        prefix: query.get("prefix").unwrap_or_default().into(),
        from: from.into(),
        limit: query
            .bounded("maxresults", 1..=i32::MAX as u32)?
            .map_or(MAX_PAGE, |n| n.min(MAX_PAGE)),
        with_metadata,
    })
}

fn milliseconds(seconds: impl Into<u64>) -> u64 {
    seconds.into().saturating_mul(1000)
}

fn text_body(document: &[u8]) -> Result<Bytes, ApiError> {
    let text = message_text::parse(document)?;
    Ok(Body { data: text.into(), ..Body::default() }.encode_to_vec().into())
}

fn new_message(query: &Query, document: &[u8]) -> Result<NewMessage, ApiError> {
    let delay_ms = milliseconds(query.bounded(VISIBILITY, 0..=WEEK_SECONDS)?.unwrap_or(0));
    let ttl_ms = match query.integer("messagettl")?.unwrap_or(WEEK_SECONDS.into()) {
        -1 => None,
        seconds @ 1.. => Some(milliseconds(seconds.unsigned_abs())),
        _ => {
            return Err(query.invalid("messagettl", "messagettl must be positive, or -1 for never"));
        }
    };
    if ttl_ms.is_some_and(|ttl_ms| ttl_ms <= delay_ms) {
        return Err(query.invalid(VISIBILITY, "messagettl must be greater than visibilitytimeout"));
    }
    Ok(NewMessage { body: text_body(document)?, delay_ms, ttl_ms })
}

fn get_or_peek(query: &Query) -> Result<QueueOperation, ApiError> {
    let max_messages = query.bounded("numofmessages", 1..=MAX_MESSAGES)?.unwrap_or(1);
    match query.get("peekonly") {
        Some(value) if value.eq_ignore_ascii_case("true") => {
            return Ok(QueueOperation::Peek(max_messages));
        }
        Some(value) if !value.eq_ignore_ascii_case("false") => {
            return Err(query.invalid("peekonly", "The value must be true or false"));
        }
        _ => {}
    }
    let lease_ms =
        milliseconds(query.bounded(VISIBILITY, 1..=WEEK_SECONDS)?.unwrap_or(DEFAULT_LEASE_SECONDS));
    Ok(QueueOperation::Get(Receive {
        max_messages,
        max_bytes: max_messages * MAX_TEXT_BYTES as u32,
        lease_ms,
    }))
}

fn change(id: &str, query: &Query, document: &[u8]) -> Result<Change, ApiError> {
    let claim = Some(claim(id, query)?);
    let hide = query.bounded(VISIBILITY, 0..=WEEK_SECONDS)?;
    let hide_ms =
        milliseconds(hide.ok_or_else(|| query.invalid(VISIBILITY, "The parameter is required"))?);
    let body = (!document.is_empty()).then(|| text_body(document)).transpose()?;
    Ok(Change { claim, hide_ms, body, keeps_properties: true, ..Change::default() })
}

/// A receipt is written in hex, which is also valid base64, as Azure's are, and needs no escaping.
fn claim(id: &str, query: &Query) -> Result<Claim, ApiError> {
    let written =
        query.get("popreceipt").ok_or_else(|| ApiError::missing_parameter("popreceipt"))?;
    let mut receipt = Receipt::default();
    let is_ours = hex::decode_to_slice(written, &mut receipt.0).is_ok();
    if !is_ours && (written.is_empty() || BASE64_STANDARD.decode(written).is_err()) {
        return Err(query.invalid("popreceipt", "Invalid pop receipt format"));
    }
    Ok(match Uuid::try_parse(id) {
        Ok(id) if is_ours => receipt.claim(Some(id_from_u128(id.as_u128()))),
        // It claims nothing, but a missing queue must still be reported before a missing message.
        _ => Receipt::default().claim(None),
    })
}
