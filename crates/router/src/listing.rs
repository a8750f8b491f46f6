//! Lists an account's queues by merging its partitions' listings.

use futures::future::try_join_all;
use zoneq_proto::queue::{List, Listing, answer, query};

use crate::queue::expected;
use crate::router::deadline;
use crate::{Account, Error};

impl Account<'_> {
    pub async fn list(&self, list: List) -> Result<Listing, Error> {
        let (account, deadline) = (&self.view.account, deadline());
        let started =
            || (0..account.partitions).map(|number| self.router.partition(account.id, number));
        if started().any(|partition| partition.is_none()) {
            self.router.directory.refresh(deadline).await?;
        }
        let partitions: Vec<_> = started().flatten().collect();
        let mut page = Listing { queues: Vec::new(), next: Some(list.from.clone()) };
        // Names spread evenly, so one round nearly always fills the page.
        while let Some(from) = page.next.take_if(|_| page.queues.len() < list.limit as usize) {
            let missing = list.limit as usize - page.queues.len();
            let share = missing.min(2 * missing / partitions.len().max(1) + 16) as u32;
            let part = List { from, limit: share, ..list.clone() };
            let asks = partitions
                .iter()
                .map(|each| each.query("", query::Kind::List(part.clone()), deadline));
            let parts = try_join_all(asks)
                .await?
                .into_iter()
                .map(|answer| expected!(answer::Kind::Listing, answer));
            let merged = merge(parts.collect::<Result<_, _>>()?, missing);
            page.queues.extend(merged.queues);
            page.next = merged.next;
        }
        Ok(page)
    }
}

fn merge(parts: Vec<Listing>, limit: usize) -> Listing {
    // Past the first name that any part left out, the merged order would have gaps.
    let mut next = parts.iter().filter_map(|part| part.next.clone()).min();
    let mut queues: Vec<_> = parts.into_iter().flat_map(|part| part.queues).collect();
    queues.retain(|queue| next.as_ref().is_none_or(|next| queue.name < *next));
    queues.sort_by(|a, b| a.name.cmp(&b.name));
    if let Some(first_left_out) = queues.drain(limit.min(queues.len())..).next() {
        next = Some(first_left_out.name);
    }
    Listing { queues, next }
}

#[cfg(test)]
mod tests {
    use zoneq_proto::queue::Listed;

    use super::*;

    fn listing(names: &str, next: Option<&str>) -> Listing {
        let listed = |name: &str| Listed { name: name.into(), metadata: None };
        Listing {
            queues: names.split_whitespace().map(listed).collect(),
            next: next.map(Into::into),
        }
    }

    #[test]
    fn a_merged_page_has_no_gaps() {
        let parts = || vec![listing("a c", Some("d")), listing("b x", None)];
        assert_eq!(merge(parts(), 9), listing("a b c", Some("d")));
        assert_eq!(merge(parts(), 2), listing("a b", Some("c")));
        assert_eq!(merge(vec![listing("b", None), listing("a", None)], 2), listing("a b", None));
    }
}
