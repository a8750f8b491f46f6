use prost::Message as _;
use zoneq_machine::Rows;
use zoneq_proto::queue::answer::Kind;
use zoneq_proto::queue::{Description, List, Listed, Listing, Messages, Query, Refusal, query};

use crate::queue::attach_bodies;
use crate::queues::Queues;
use crate::tables;

/// A listing ends early at this size, which only queues with much metadata reach.
const MAX_LISTING_BYTES: usize = 1 << 20;

pub fn answer(
    queues: &Queues,
    rows: &dyn Rows,
    query: &Query,
    now_ms: u64,
) -> Result<Kind, Refusal> {
    let named = || queues.find(&query.queue).ok_or(Refusal::QueueNotFound);
    Ok(match query.kind.as_ref().ok_or(Refusal::Unknown)? {
        query::Kind::List(list) => Kind::Listing(listing(queues, rows, list)),
        query::Kind::Probe(_) => Kind::HasReady(named()?.1.counts.ready > 0),
        query::Kind::Describe(_) => {
            let (id, queue) = named()?;
            Kind::Description(Description {
                metadata: rows.load(tables::metadata(id)),
                counts: Some(queue.counts),
                oldest_age_ms: queue.oldest_enqueued_ms(rows).map(|t| now_ms.saturating_sub(t)),
            })
        }
        query::Kind::Browse(wanted) => {
            let (_, queue) = named()?;
            let (mut messages, more) = queue.browse(rows, wanted);
            attach_bodies(rows, queue.shelf, &mut messages);
            Kind::Peeked(Messages { messages, shelf: queue.shelf, more })
        }
        query::Kind::Peek(limit) => {
            let (_, queue) = named()?;
            let mut messages = queue.peek(rows, *limit as usize);
            attach_bodies(rows, queue.shelf, &mut messages);
            Kind::Peeked(Messages { messages, shelf: queue.shelf, more: false })
        }
    })
}

fn listing(queues: &Queues, rows: &dyn Rows, list: &List) -> Listing {
    let mut listing = Listing::default();
    let mut bytes = 0;
    let names = queues.names_from(list.from.as_str().max(&list.prefix));
    for (name, &id) in names.take_while(|(name, _)| name.starts_with(&list.prefix)) {
        if listing.queues.len() >= list.limit as usize || bytes >= MAX_LISTING_BYTES {
            listing.next = Some(name.clone());
            break;
        }
        let metadata = list.with_metadata.then(|| rows.load(tables::metadata(id))).flatten();
        let listed = Listed { name: name.clone(), metadata };
        bytes += listed.encoded_len();
        listing.queues.push(listed);
    }
    listing
}
