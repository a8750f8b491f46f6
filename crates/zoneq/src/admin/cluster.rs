use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use zoneq_proto::v1::{GetClusterRequest, GetClusterResponse, InitClusterRequest, Node};

use super::account::{account_json, tier_name};
use super::client::{ClientArgs, admin_call};
use super::output::{print, print_json, table};

/// Scripts run `init` straight after starting the nodes.
const STARTUP_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum ClusterCommand {
    /// Found the cluster from the `--join` nodes, and wait until it serves. It is safe to repeat
    Init(ClientArgs),
    /// Show the nodes and accounts
    Status(ClientArgs),
}

pub async fn cluster(command: ClusterCommand) -> Result<()> {
    match command {
        ClusterCommand::Init(args) => {
            let client = args.patient_client("", STARTUP_PATIENCE)?;
            let id = admin_call!(args, client, init_cluster, InitClusterRequest {})?.cluster_id;
            if args.json {
                print_json(&json!({ "cluster_id": id }))
            } else {
                print(format_args!("Cluster {id} is serving."))
            }
        }
        ClusterCommand::Status(args) => {
            let status = admin_call!(args, args.client("")?, get_cluster, GetClusterRequest {})?;
            if !args.json {
                return print(status_text(&status));
            }
            print_json(&json!({
                "cluster_id": status.cluster_id,
                "nodes": Vec::from_iter(status.nodes.iter().map(node_json)),
                "accounts": Vec::from_iter(status.accounts.iter().map(account_json)),
            }))
        }
    }
}

fn node_json(node: &Node) -> Value {
    json!({
        "id": node.id,
        "address": node.address,
        "region": node.region,
        "zone": node.zone,
        "up": node.up,
        "replicas": node.replicas,
        "leaders": node.leaders,
        "asleep": node.asleep,
        "log_bytes": node.log_bytes,
        "log_syncs": node.log_syncs,
        "snapshots_installed": node.snapshots_installed,
    })
}

fn status_text(status: &GetClusterResponse) -> String {
    let nodes = status.nodes.iter().map(|node| {
        let state = if node.up { "up" } else { "DOWN" };
        let (replicas, leaders) = (node.replicas.to_string(), node.leaders.to_string());
        [&node.address, &node.region, &node.zone, state, &replicas, &leaders].map(String::from)
    });
    let header = ["NODE", "REGION", "ZONE", "STATE", "REPLICAS", "LEADERS"].map(String::from);
    let nodes = table([header].into_iter().chain(nodes));
    let accounts = status.accounts.iter().map(|account| {
        let partitions = account.partitions.to_string();
        [&account.name, &tier_name(account), &account.region, &account.zone, &partitions]
            .map(String::from)
    });
    let header = ["ACCOUNT", "REDUNDANCY", "REGION", "ZONE", "PARTITIONS"].map(String::from);
    let accounts = if status.accounts.is_empty() {
        "There are no accounts yet. Make one with `zoneq account create NAME`.".into()
    } else {
        table([header].into_iter().chain(accounts))
    };
    format!("Cluster {}\n\n{nodes}\n\n{accounts}", status.cluster_id)
}
