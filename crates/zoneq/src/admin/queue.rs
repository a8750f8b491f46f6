use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use zoneq_client::DEVELOPMENT_ACCOUNT;

use super::client::ClientArgs;
use super::output::{print, print_json, table};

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

    let info =
        args.client(&account)?.queue(&name).info().await.map_err(|error| args.explain(error));
    let info =
        info.with_context(|| format!("cannot show queue {name:?} of account {account:?}"))?;
    let oldest_age = info.oldest_age.and_then(|age| Duration::try_from(age).ok());
    if args.json {
        return print_json(&json!({
            "name": name,
            "account": account,
            "ready": info.ready,
            "leased": info.leased,
            "delayed": info.delayed,
            "bytes": info.bytes,
            "oldest_age_ms": oldest_age.map(|age| age.as_millis()),
            "metadata": info.metadata,
            "partition": info.partition,
            "leader": info.leader,
            "replicas": info.replicas,
        }));
    }
    let oldest = oldest_age.map_or("none".into(), |age| format!("{age:?}"));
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
