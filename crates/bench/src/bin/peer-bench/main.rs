//! Runs `zoneq bench`'s workloads against RabbitMQ or NATS on loopback, and prints the same JSON.
//!
//! The drivers speak just enough of each protocol, so that the client is never the limit.

mod amqp;
mod nats;

use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::{Result, ensure};
use clap::Parser;
use zoneq_bench::driver::Queue;
use zoneq_bench::{Args, Options, run};

#[derive(Parser)]
struct Command {
    protocol: Protocol,
    #[arg(value_delimiter = ',', required = true)]
    nodes: Vec<SocketAddr>,
    #[command(flatten)]
    load: Args,
}

#[derive(Clone, clap::ValueEnum)]
enum Protocol {
    Amqp,
    Nats,
}

/// The node that should lead a queue. Its clients connect there.
fn leader(queue: &Queue, nodes: &[SocketAddr], options: &Options) -> SocketAddr {
    nodes[queue.index % options.spread % nodes.len()]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Command { protocol, nodes, load } = Command::parse();
    ensure!(nodes.iter().all(|node| node.ip().is_loopback()), "the nodes must be on loopback");
    let options = Rc::new(load.options()?);
    let report = match protocol {
        Protocol::Amqp => run(amqp::Amqp { nodes, options: options.clone() }, options).await?,
        Protocol::Nats => run(nats::Nats { nodes, options: options.clone() }, options).await?,
    };
    println!("{}", serde_json::to_string(&report)?);
    report.verify()
}
