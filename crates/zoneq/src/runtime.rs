//! Threads, logging and signals.

use std::io::{IsTerminal, stderr};
use std::num::NonZeroUsize;
use std::{panic, process, thread};

use anyhow::{Context, Result};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Process")]
pub struct ProcessArgs {
    /// Threads that serve requests [default: one fewer than there are cores]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    /// What to log, such as `debug` or `info,openraft=info`
    #[arg(long, value_name = "FILTER")]
    log: Option<String>,
}

pub fn serve(
    args: ProcessArgs,
    default_filter: &str,
    server: impl Future<Output = Result<()>> + Send + 'static,
) -> Result<()> {
    // openraft reports every failed call of every group as an error. A link reports its node once.
    let filter = format!("openraft=off,{}", args.log.as_deref().unwrap_or(default_filter));
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(filter).context("`--log` is not a valid filter")?)
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .init();
    abort_on_panic();
    rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    // The spare core is for the threads that write to disk.
    let spare_one = thread::available_parallelism()?.get().max(2) - 1;
    let runtime = match args.threads.map_or(spare_one, NonZeroUsize::get) {
        1 => Builder::new_current_thread().enable_all().build()?,
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
    };
    runtime.block_on(runtime.spawn(server))?
}

/// A node that had lost one of its tasks would go on answering pings, and so keep its leads.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |details| {
        report(details);
        if !zoneq_listener::in_connection() {
            process::abort();
        }
    }));
}

pub fn call(command: impl Future<Output = Result<()>>) -> Result<()> {
    Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// Starts listening for SIGTERM and SIGINT at once. The result waits for either.
pub fn termination() -> Result<impl Future<Output = ()>> {
    let (mut term, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
