//! Finds the cluster through the `--join` addresses, or founds it with the nodes there.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;
use zoneq_peer::{Address, DialError};
use zoneq_proto::catalog::Charter;
use zoneq_proto::peer::Greeting;

use crate::Directory;

const SURVEY_INTERVAL: Duration = Duration::from_millis(100);
const RESURVEY_INTERVAL: Duration = Duration::from_secs(1);

type StoreCharter<'a> = dyn Fn(Charter) -> Charter + Sync + 'a;

/// Most of the `--join` addresses lead to nodes that this process can never work with.
#[derive(Debug, thiserror::Error)]
pub enum Stranger {
    #[error(
        "the cluster secret is wrong: the node at {0} has a different one. Give every node and \
         router the same `--secret-file`"
    )]
    WrongSecret(Address),
    #[error(
        "the data directory belongs to another cluster ({own:016x}) than the node at {address} \
         ({theirs:016x}). Correct `--data` or `--join`, or start with an empty directory"
    )]
    OtherCluster { address: Address, own: u64, theirs: u64 },
}

#[derive(Debug, thiserror::Error)]
pub enum CannotFound {
    #[error("every `--join` node must be up to found a cluster, and {0} failed: {1}")]
    Silent(Address, DialError),
    #[error("there is no node to found a cluster with: start this process with `--join`")]
    NoSeeds,
}

impl Directory {
    /// Joins the cluster and follows its catalog. It ends only if this process does not belong.
    pub async fn run(&self) -> Stranger {
        tokio::select! {
            stranger = self.keep_in_touch() => stranger,
            never = self.follow() => never,
        }
    }

    async fn keep_in_touch(&self) -> Stranger {
        let mut reported = Vec::new();
        loop {
            let (friends, mut strangers) = self.survey().await;
            if friends == 0 && strangers.len() * 2 > self.seeds.len() {
                return strangers.swap_remove(0);
            }
            report_new(&strangers, &mut reported);
            if friends > 0 {
                break;
            }
            sleep(SURVEY_INTERVAL).await;
        }
        loop {
            sleep(RESURVEY_INTERVAL).await;
            self.lost.notified().await;
            report_new(&self.survey().await.1, &mut reported);
        }
    }

    /// Counts the seeds that are in this process's cluster, joining theirs if it has none.
    async fn survey(&self) -> (usize, Vec<Stranger>) {
        let own_id = self.peers.local_node().map(|node| node.id);
        let (mut friends, mut strangers, mut others) = (0, Vec::new(), self.seeds.len());
        for (address, greeting) in self.greet_seeds().await {
            match greeting {
                Ok(Greeting { node: Some(node), .. }) if Some(node.id) == own_id => others -= 1,
                Ok(Greeting { node: Some(node), charter: Some(charter) }) => {
                    let theirs = charter.cluster;
                    self.enter(charter);
                    let own = self.joined().await.cluster;
                    if own == theirs {
                        self.peers.meet(&node);
                        friends += 1;
                    } else {
                        strangers.push(Stranger::OtherCluster { address, own, theirs });
                    }
                }
                Err(DialError::WrongSecret) => strangers.push(Stranger::WrongSecret(address)),
                _ => {}
            }
        }
        // A node with no seed but itself has nobody to wait for.
        (friends + usize::from(others == 0), strangers)
    }

    async fn greet_seeds(&self) -> Vec<(Address, Result<Greeting, DialError>)> {
        let greet = async |address: Address| {
            let greeting = self.peers.hello(&address).await;
            (address, greeting)
        };
        join_all(self.seeds.iter().cloned().map(greet)).await
    }

    /// Joins the seeds' cluster, founding it if none of them has one. Only the seed with the lowest
    /// id may write the charter, so two calls at once cannot found two clusters.
    ///
    /// A node that is asked to found passes `store`, which keeps its first charter and returns
    /// that.
    pub async fn found(&self, store: Option<&StoreCharter<'_>>) -> Result<(), CannotFound> {
        if self.charter().is_some() {
            return Ok(());
        }
        let greetings = self.greet_seeds().await;
        if let Some(charter) =
            greetings.iter().find_map(|(_, hello)| hello.as_ref().ok()?.charter.clone())
        {
            self.enter(charter);
            return Ok(());
        }
        let mut founders = BTreeMap::new();
        for (address, greeting) in greetings {
            let greeting = greeting.map_err(|error| CannotFound::Silent(address.clone(), error))?;
            founders.extend(greeting.node.map(|node| (node.id, (node, address))));
        }
        let (&first, (_, address)) = founders.first_key_value().ok_or(CannotFound::NoSeeds)?;
        let is_first = self.peers.local_node().is_some_and(|own| own.id == first);
        let charter = match store.filter(|_| is_first) {
            Some(store) => {
                let nodes = founders.into_values().map(|(node, _)| node).collect();
                Some(store(zoneq_catalog::found(rand::random(), nodes)))
            }
            None => {
                let greeting = self.peers.found(address).await;
                greeting.map_err(|error| CannotFound::Silent(address.clone(), error))?.charter
            }
        };
        self.enter(charter.ok_or(CannotFound::NoSeeds)?);
        Ok(())
    }
}

fn report_new(strangers: &[Stranger], reported: &mut Vec<String>) {
    for text in strangers.iter().map(Stranger::to_string) {
        if !reported.contains(&text) {
            tracing::warn!("either this process or that node is misconfigured: {text}");
            reported.push(text);
        }
    }
}
