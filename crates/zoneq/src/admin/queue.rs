use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use zoneq_proto::v1::GetQueueRequest;
use zoneq_proto::v1::queue_service_client::QueueServiceClient;

use super::client::ClientArgs;
use super::output::{print, print_json, table};
use crate::serve::DEVELOPMENT_ACCOUNT;

#[derive(clap::Subcommand)]
pub enum QueueCommand {
    /// Show a queue's counts, and where it lives
    Info {
        /// The queue's name
        name: String,
        /// The account that has the queue
        #[arg(long, default_value = DEVELOPMENT_ACCOUNT)]
        account: String,
        #[command(flatten)]
        client: ClientArgs,
    },
}

pub async fn queue(command: QueueCommand) -> Result<()> {
    let QueueCommand::Info { name, account, client: args } = command;
    let request = GetQueueRequest { account: account.clone(), queue: name.clone() };
    let info =
        args.explain(QueueServiceClient::new(args.connect().await?).get_queue(request).await);
    let info =
        info.with_context(|| format!("cannot show queue {name:?} of account {account:?}"))?;
    if args.json {
        return print_json(&json!({
            "name": name,
            "account": account,
            "ready": info.ready,
            "leased": info.leased,
            "delayed": info.delayed,
            "bytes": info.bytes,
            "oldest_age_ms": info.oldest_age_ms,
            "metadata": info.metadata,
            "partition": info.partition,
            "leader": info.leader,
            "replicas": info.replicas,
        }));
    }
    let oldest =
        info.oldest_age_ms.map_or("none".into(), |age| format!("{:?}", Duration::from_millis(age)));
    let facts = [
        ("Ready", info.ready.to_string()),
        ("Leased", info.leased.to_string()),
        ("Delayed", info.delayed.to_string()),
        ("Bytes", info.bytes.to_string()),
        ("Oldest", oldest),
        ("Partition", info.partition.to_string()),
        ("Leader", info.leader),
        ("Replicas", info.replicas.join(", ")),
    ];
    let metadata =
        info.metadata.iter().map(|(name, value)| ("Metadata", format!("{name}={value:?}")));
    print(table(facts.into_iter().chain(metadata).map(|(label, value)| [label.into(), value])))
}
