use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use zoneq_bench::{Grpc, Rest, run};
use zoneq_client::DEVELOPMENT_ACCOUNT;
use zoneq_secret::API_NAME;

use super::account::fetch;
use super::client::ClientArgs;
use super::output::{print, print_json};

#[derive(clap::Args)]
pub struct BenchArgs {
    /// The account to make the queues in
    #[arg(long, default_value = DEVELOPMENT_ACCOUNT)]
    account: String,
    /// The API to use
    #[arg(long, value_enum, ignore_case = true, default_value = "grpc")]
    protocol: Protocol,
    /// Connect each queue's clients to its leader's node, not to the endpoint
    #[arg(long)]
    direct: bool,
    #[command(flatten)]
    client: ClientArgs,
    #[command(flatten)]
    load: zoneq_bench::Args,
}

#[derive(Clone, clap::ValueEnum)]
enum Protocol {
    Grpc,
    Rest,
}

pub async fn bench(
    BenchArgs { account, protocol, direct, client: args, load }: BenchArgs,
) -> Result<()> {
    let options = Rc::new(load.options()?);
    let connection_string = fetch(&args, account.clone()).await?.connection_string;
    let grpc = Grpc::new(args.builder(&account)?, &args.endpoint, direct, options.clone())?;
    let report = match protocol {
        Protocol::Grpc => run(grpc, options).await?,
        Protocol::Rest => {
            let trust =
                args.secret()?.map(|secret| Arc::new(secret.client_authority().client()).into());
            let tls = trust.zip(API_NAME.try_into().ok());
            run(Rest::new(&connection_string, tls, grpc, options.clone())?, options).await?
        }
    };
    if args.json {
        print_json(&serde_json::to_value(&report)?)?
    } else {
        print(&report)?
    }
    report.verify()
}
