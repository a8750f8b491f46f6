//! The `zoneq` program: its command line, and the wiring of its parts.

mod admin;
mod cli;
mod runtime;
mod serve;

use std::process::ExitCode;

use cli::Command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let result = match cli::parse() {
        Command::Dev(args) => {
            runtime::serve(args.process.clone(), "warn,zoneq_peer=off", serve::dev(args))
        }
        Command::Node(args) => runtime::serve(args.process.clone(), "info", serve::node(args)),
        Command::Router(args) => runtime::serve(args.process.clone(), "info", serve::router(args)),
        Command::Secret(command) => admin::secret(command),
        Command::Cluster(command) => runtime::call(admin::cluster(command)),
        Command::Account(command) => runtime::call(admin::account(command)),
        Command::Bench(args) => runtime::call(admin::bench(args)),
        Command::Queue(command) => runtime::call(admin::queue(command)),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
