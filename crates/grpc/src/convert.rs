//! Between the public API's messages and the queue machine's.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use prost::Message as _;
use uuid::Uuid;
use zoneq_proto::limits::{self, DEFAULT_LEASE_MS, MAX_BATCH, Violation};
use zoneq_proto::queue::{self, Body, Claim, Metadata, NewMessage, Pair, Receive, Status};
use zoneq_proto::v1::{Message, MessageState, OutgoingMessage, PropertyValue, property_value};
use zoneq_queue::{END_OF_TIME_MS, Receipt, check_metadata, id_to_u128};

use crate::refusal::Refusal;

/// With one more message, this stays under the 4 MiB that gRPC clients accept by default.
pub const RESPONSE_BYTES: u32 = 2 << 20;

pub fn check_batch<T>(field: &'static str, items: &[T]) -> Result<(), Violation> {
    let fits = (1..=MAX_BATCH).contains(&items.len());
    if fits { Ok(()) } else { Err(Violation(field, "must have 1 to 4,096 items")) }
}

pub fn new_messages(
    messages: Vec<OutgoingMessage>,
    traceparent: Option<&str>,
) -> Result<Vec<NewMessage>, Violation> {
    check_batch("messages", &messages)?;
    let convert = |mut message: OutgoingMessage| {
        let (delay_ms, ttl_ms) = message.check()?;
        if let Some(trace) = traceparent {
            let kind = Some(property_value::Kind::StringValue(trace.into()));
            message.properties.entry("traceparent".into()).or_insert(PropertyValue { kind });
        }
        let body = Body { data: message.body, properties: message.properties };
        Ok(NewMessage { body: body.encode_to_vec().into(), delay_ms, ttl_ms })
    };
    messages.into_iter().map(convert).collect()
}

pub fn lease_ms(lease: Option<prost_types::Duration>) -> Result<u64, Violation> {
    match limits::hide_ms("lease", lease, DEFAULT_LEASE_MS)? {
        0 => Err(Violation("lease", "must be more than zero")),
        lease_ms => Ok(lease_ms),
    }
}

pub fn wanted(max_messages: u32, lease_ms: u64) -> Receive {
    Receive {
        max_messages: max_messages.clamp(1, MAX_BATCH as u32),
        max_bytes: RESPONSE_BYTES,
        lease_ms,
    }
}

pub fn claim(receipt: &[u8]) -> Result<Claim, Violation> {
    let receipt =
        receipt.try_into().or(Err(Violation("receipts", "must each be 16 bytes, as received")))?;
    Ok(Receipt(receipt).claim(None))
}

pub fn claims(receipts: &[Bytes]) -> Result<Vec<Claim>, Violation> {
    check_batch("receipts", receipts)?;
    receipts.iter().map(|receipt| claim(receipt)).collect()
}

pub fn receipt(message: &queue::Message) -> Bytes {
    Bytes::copy_from_slice(&Receipt::of(message).0)
}

pub fn id(message: &queue::Message) -> String {
    let id = Uuid::from_u128(id_to_u128(message.id.unwrap_or_default()));
    id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).to_owned()
}

pub fn received(message: queue::Message) -> Message {
    Message { receipt: receipt(&message), ..browsed(message) }
}

pub fn browsed(message: queue::Message) -> Message {
    let time =
        |ms: u64| (SystemTime::UNIX_EPOCH + Duration::from_millis(ms.min(END_OF_TIME_MS))).into();
    let state = match message.status() {
        Status::Ready => MessageState::Ready,
        Status::Leased => MessageState::Leased,
        Status::Delayed => MessageState::Delayed,
    };
    let id = id(&message);
    let body = Body::decode(message.body).expect("a front end encoded the body");
    Message {
        id,
        sequence: message.sequence,
        receipt: Bytes::new(),
        body: body.data,
        properties: body.properties,
        deliveries: message.deliveries,
        state: state.into(),
        send_time: Some(time(message.enqueued_ms)),
        ready_time: Some(time(message.visible_ms)),
        expire_time: message.expires_ms.map(time),
    }
}

pub fn stored_metadata(public: BTreeMap<String, String>) -> Result<Metadata, Refusal> {
    let pairs = public.into_iter().map(|(name, value)| Pair { name, value: value.into() });
    let metadata = Metadata { pairs: pairs.collect() };
    check_metadata(&metadata).map_err(|bad| Refusal::invalid("metadata", bad))?;
    Ok(metadata)
}

pub fn public_metadata(stored: Option<Metadata>) -> BTreeMap<String, String> {
    let pairs = stored.unwrap_or_default().pairs.into_iter();
    pairs.map(|pair| (pair.name, String::from_utf8_lossy(&pair.value).into())).collect()
}
