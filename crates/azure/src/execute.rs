//! Carries out an operation, and words its result.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use httpdate::HttpDate;
use prost::Message as _;
use uuid::Uuid;
use zoneq_proto::queue::{Body, List, Listed, Message};
use zoneq_queue::{END_OF_TIME_MS, QueueName, Receipt, id_to_u128};
use zoneq_router::Account;

use crate::error::ApiError;
use crate::http::Response;
use crate::metadata;
use crate::operation::QueueOperation;
use crate::query::Query;
use crate::xml::{Xml, first_forbidden};

pub async fn on_queue(
    account: &Account<'_>,
    name: QueueName,
    operation: QueueOperation,
) -> Result<Response, ApiError> {
    let queue = async || account.queue(name.clone()).await;
    let done = |()| Response::no_content();
    Ok(match operation {
        QueueOperation::Create(metadata) => {
            let is_new = Box::pin(account.create_queue(name.clone(), metadata)).await?;
            if is_new { Response::created() } else { Response::no_content() }
        }
        QueueOperation::Delete => done(queue().await?.delete().await?),
        QueueOperation::SetMetadata(metadata) => done(queue().await?.set_metadata(metadata).await?),
        QueueOperation::Clear => done(queue().await?.clear().await?),
        QueueOperation::GetMetadata => {
            let description = queue().await?.describe().await?;
            // Clients read the count as a 32-bit number.
            let count = description.counts.unwrap_or_default().messages().min(i32::MAX as u64);
            let response = Response::ok().header("x-ms-approximate-messages-count", count);
            description.metadata.unwrap_or_default().pairs.iter().fold(
                response,
                |response, pair| {
                    let name = format_args!("{}{}", metadata::PREFIX, pair.name);
                    response.header(name, String::from_utf8_lossy(&pair.value))
                },
            )
        }
        QueueOperation::Put(message) => Response::created()
            .xml(message_list(&queue().await?.send(vec![message]).await?, &[lease])),
        QueueOperation::Get(wanted) => Response::ok()
            .xml(message_list(&queue().await?.receive(wanted).await?, &[lease, content])),
        QueueOperation::Peek(limit) => {
            Response::ok().xml(message_list(&queue().await?.peek(limit).await?, &[content]))
        }
        QueueOperation::Update(change) => {
            let updated = queue().await?.update(vec![change]).await?.pop().flatten();
            let message = updated.ok_or_else(ApiError::message_not_found)?;
            Response::no_content()
                .header("x-ms-popreceipt", receipt(&message))
                .header("x-ms-time-next-visible", date(message.visible_ms))
        }
        QueueOperation::DeleteMessage(claim) => {
            match queue().await?.complete(vec![claim]).await?[..] {
                [true] => Response::no_content(),
                _ => return Err(ApiError::message_not_found()),
            }
        }
    })
}

/// `endpoint` is the URL that the account's name is added to.
pub async fn list(
    account: &Account<'_>,
    name: &str,
    endpoint: &str,
    list: List,
    query: &Query<'_>,
) -> Result<Response, ApiError> {
    let listing = account.list(list).await?;
    let mut xml = Xml::document(512);
    xml.element_with(
        "EnumerationResults",
        ("ServiceEndpoint", &format!("{endpoint}/{name}/")),
        |xml| {
            for element in ["Prefix", "Marker", "MaxResults"] {
                query.get(&element.to_ascii_lowercase()).inspect(|value| xml.text(element, value));
            }
            xml.element("Queues", |xml| listing.queues.iter().for_each(|queue| listed(xml, queue)));
            xml.text(
                "NextMarker",
                &listing.next.map(|next| format!("/{name}/{next}")).unwrap_or_default(),
            );
        },
    );
    Ok(Response::ok().xml(xml.finish()))
}

fn listed(xml: &mut Xml, queue: &Listed) {
    xml.element("Queue", |xml| {
        xml.text("Name", &queue.name);
        if let Some(metadata) = &queue.metadata {
            xml.element("Metadata", |xml| {
                for pair in &metadata.pairs {
                    xml.text(&pair.name, &String::from_utf8_lossy(&pair.value));
                }
            });
        }
    });
}

fn message_list(messages: &[Message], parts: &[fn(&mut Xml, &Message)]) -> String {
    let mut xml =
        Xml::document(128 + messages.iter().map(|message| 448 + message.body.len()).sum::<usize>());
    xml.element("QueueMessagesList", |xml| {
        for message in messages {
            xml.element("QueueMessage", |xml| {
                xml.plain("MessageId", Uuid::from_u128(id_to_u128(message.id.unwrap_or_default())));
                xml.plain("InsertionTime", date(message.enqueued_ms));
                xml.plain("ExpirationTime", date(message.expires_ms.unwrap_or(END_OF_TIME_MS)));
                parts.iter().for_each(|part| part(xml, message));
            });
        }
    });
    xml.finish()
}

fn lease(xml: &mut Xml, message: &Message) {
    xml.plain("PopReceipt", receipt(message));
    xml.plain("TimeNextVisible", date(message.visible_ms));
}

fn content(xml: &mut Xml, message: &Message) {
    xml.plain("DequeueCount", message.deliveries);
    let body = Body::decode(message.body.clone()).expect("a front end encoded the body");
    match str::from_utf8(&body.data) {
        Ok(text) if first_forbidden(text).is_none() => xml.text("MessageText", text),
        // It was sent over gRPC, and XML cannot carry it as it is.
        _ => xml.text("MessageText", &BASE64_STANDARD.encode(&body.data)),
    }
}

fn receipt(message: &Message) -> uuid::fmt::Simple {
    Uuid::from_bytes(Receipt::of(message).0).simple()
}

fn date(time_ms: u64) -> HttpDate {
    (SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms.min(END_OF_TIME_MS))).into()
}
