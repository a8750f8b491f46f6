//! Serves the catalog from this node's replica of it.

use std::time::Duration;

use prost::Message as _;
use tokio::time::timeout;
use zoneq_catalog::Catalog;
use zoneq_proto::catalog::{Changes, Command, Reply, Watch};
use zoneq_proto::peer::Redirect;
use zoneq_replication::Group;

/// How long a watch waits for news. It is less than a caller waits for any answer.
const WATCH_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn command(group: &Group<Catalog>, command: Command) -> Result<Reply, Redirect> {
    group.propose(command.encode_to_vec().into()).await.await
}

pub async fn watch(group: &Group<Catalog>, watch: Watch) -> Result<Changes, Redirect> {
    if watch.linearizable {
        group.read_barrier().await?;
    } else {
        let news = group.applied_until(|catalog| catalog.revision() > watch.after_revision);
        _ = timeout(WATCH_TIMEOUT, news).await;
    }
    group.read(|catalog, _| catalog.changes_after(watch.after_revision))
}
