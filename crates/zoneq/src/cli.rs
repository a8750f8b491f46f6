use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};

use crate::admin::{AccountCommand, BenchArgs, ClusterCommand, QueueCommand, SecretCommand};
use crate::serve::{DevArgs, NodeArgs, RouterArgs};

/// A replicated queue service that Azure Queue Storage clients can use.
#[derive(Parser)]
#[command(name = "zoneq", version, after_help = "To try it out: zoneq dev")]
pub enum Command {
    /// Run a three-zone cluster in this process, for development
    Dev(DevArgs),
    /// Run a node, which stores replicas and serves clients
    Node(NodeArgs),
    /// Run a router, which serves clients and stores nothing
    Router(RouterArgs),
    /// Make a cluster secret, or show what derives from one
    #[command(subcommand)]
    Secret(SecretCommand),
    /// Found or inspect the cluster
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Manage accounts
    #[command(subcommand)]
    Account(AccountCommand),
    /// Inspect queues
    #[command(subcommand)]
    Queue(QueueCommand),
    /// Measure a cluster's speed, and check every message
    Bench(BenchArgs),
}

pub fn parse() -> Command {
    let matches = read_environment(Command::command()).get_matches();
    Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// Lets every `--some-flag` be set as `ZONEQ_SOME_FLAG`.
fn read_environment(command: clap::Command) -> clap::Command {
    let with_variable = |arg: Arg| {
        let Some(flag) = arg.get_long() else { return arg };
        let variable = format!("ZONEQ_{}", flag.to_uppercase().replace('-', "_"));
        match arg.get_action() {
            ArgAction::SetTrue => arg.env(variable).value_parser(BoolishValueParser::new()),
            _ => arg.env(variable),
        }
    };
    command.mut_args(with_variable).mut_subcommands(read_environment)
}
