use std::time::Duration;

use anyhow::{Result, ensure};

use crate::ledger::ID_LEN;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Workload {
    /// One hot queue: 1 KiB bodies, 1,000 unconfirmed
    W1,
    /// 64 busy queues: 1 KiB bodies, 64 unconfirmed on each
    W2,
    /// Large messages: 48 KiB bodies, 64 unconfirmed
    W3,
    /// Latency: one unconfirmed message
    W4,
    /// Web servers: 64 producers that each send and wait, and 8 consumers
    W5,
    /// Fill one queue with 5 million messages, and then drain it
    #[value(name = "backlog")]
    Backlog,
}

#[derive(clap::Args)]
#[group(id = "load")]
#[command(next_help_heading = "Load")]
pub struct Args {
    /// What to run. Its queues are made for the run and deleted after it
    #[arg(long, value_enum, ignore_case = true, default_value = "W1")]
    workload: Workload,
    /// Stop sending after this long [default: 5, or no limit for `backlog`]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: Option<u64>,
    /// Stop sending after this many messages
    #[arg(long, value_name = "COUNT")]
    messages: Option<usize>,
    /// Bytes in a body, in place of the workload's
    #[arg(long, value_name = "BYTES")]
    size: Option<usize>,
    /// Unconfirmed sends for each producer, in place of the workload's
    #[arg(long, value_name = "COUNT")]
    window: Option<usize>,
}

pub struct Options {
    pub workload: Workload,
    pub duration: Duration,
    pub count: usize,
    pub size: usize,
    pub queues: usize,
    /// Connections, dealt round the queues.
    pub producers: usize,
    pub consumers: usize,
    /// Unconfirmed sends for each producer.
    pub window: usize,
    /// Producers pause while this many messages have been sent but not received.
    pub backlog: usize,
    /// Unacknowledged deliveries for each consumer.
    pub prefetch: u16,
    /// Acknowledgements wait until this many are due, or the queue goes quiet.
    pub ack_batch: u64,
    /// Where the client can choose, leaders go on this many nodes.
    pub spread: usize,
    pub lease: Duration,
}

impl Args {
    pub fn options(&self) -> Result<Options> {
        let base = Options {
            workload: self.workload,
            duration: Duration::from_secs(5),
            count: usize::MAX,
            size: 1024,
            queues: 1,
            producers: 1,
            consumers: 1,
            window: 1,
            backlog: 10_000,
            prefetch: 1000,
            ack_batch: 1,
            spread: 1,
            lease: Duration::from_secs(30),
        };
        let mut options = match self.workload {
            Workload::W1 => Options { window: 1000, ack_batch: 100, ..base },
            Workload::W2 => Options {
                queues: 64,
                producers: 64,
                consumers: 64,
                window: 64,
                ack_batch: 32,
                spread: 3,
                ..base
            },
            Workload::W3 => Options {
                size: 48 << 10,
                window: 64,
                backlog: 1000,
                prefetch: 100,
                ack_batch: 16,
                ..base
            },
            Workload::W4 => base,
            Workload::W5 => Options { producers: 64, consumers: 8, prefetch: 32, ..base },
            Workload::Backlog => {
                let (duration, backlog) = (Duration::from_secs(86_400), usize::MAX);
                Options {
                    duration,
                    backlog,
                    count: 5_000_000,
                    window: 1000,
                    ack_batch: 100,
                    ..base
                }
            }
        };
        options.duration = self.seconds.map_or(options.duration, Duration::from_secs);
        options.count = self.messages.unwrap_or(options.count);
        options.size = self.size.unwrap_or(options.size);
        if let Some(window) = self.window {
            // A wider window is for a slower disk, and the consumer's has to widen with it.
            options.prefetch = options.prefetch.max(window.try_into().unwrap_or(u16::MAX));
            options.backlog = options.backlog.max(window.saturating_mul(3));
            options.window = window;
        }
        ensure!((ID_LEN..=1 << 20).contains(&options.size), "`--size` must be {ID_LEN} to 1048576");
        ensure!(
            options.window.min(options.count) > 0,
            "`--window` and `--messages` must be above 0"
        );
        Ok(options)
    }
}
