use anyhow::Result;
use serde_json::{Value, json};
use zoneq_proto::v1::{
    Account, CreateAccountRequest, CreateAccountResponse, GetAccountRequest, GetAccountResponse,
    Redundancy,
};

use super::client::{ClientArgs, admin_call};
use super::output::{print, print_json};

#[derive(clap::Subcommand)]
pub enum AccountCommand {
    /// Create an account, and print its connection string
    Create {
        /// 3 to 24 lower-case letters and digits
        name: String,
        /// Where its replicas are placed
        #[arg(long, value_enum, ignore_case = true, default_value = "zrs")]
        redundancy: Tier,
        /// Where it lives [default: the first region that can give the tier]
        #[arg(long)]
        region: Option<String>,
        /// How many Raft groups its queues are spread over. It cannot change later [default: 16]
        #[arg(long, value_name = "COUNT")]
        partitions: Option<u32>,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Print an account's connection string, and with `--json` its keys and settings
    Show {
        /// The account's name
        name: String,
        #[command(flatten)]
        client: ClientArgs,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Tier {
    /// One copy: survives a crash, but not the loss of its disk
    None,
    /// Three nodes in one zone: survives the loss of a node
    Lrs,
    /// Three nodes in three zones: survives the loss of a zone
    Zrs,
}

pub async fn account(command: AccountCommand) -> Result<()> {
    match command {
        AccountCommand::Create { name, redundancy, region, partitions, client: args } => {
            let redundancy = match redundancy {
                Tier::None => Redundancy::None,
                Tier::Lrs => Redundancy::Lrs,
                Tier::Zrs => Redundancy::Zrs,
            };
            let region = region.unwrap_or_default();
            let request =
                CreateAccountRequest { name, redundancy: redundancy.into(), region, partitions };
            let CreateAccountResponse { account, keys, connection_string } =
                admin_call!(args, args.client("")?, create_account, request)?;
            show(&args, "Created the", GetAccountResponse { account, keys, connection_string })
        }
        AccountCommand::Show { name, client: args } => {
            show(&args, "Found the", fetch(&args, name).await?)
        }
    }
}

pub async fn fetch(args: &ClientArgs, name: String) -> Result<GetAccountResponse> {
    admin_call!(args, args.client("")?, get_account, GetAccountRequest { name })
}

fn show(args: &ClientArgs, opening: &str, found: GetAccountResponse) -> Result<()> {
    let account = found.account.unwrap_or_default();
    if args.json {
        let mut json = account_json(&account);
        json["connection_string"] = found.connection_string.into();
        json["keys"] = found.keys.into();
        return print_json(&json);
    }
    eprintln!(
        "{opening} {} account `{}`. Its connection string is:",
        tier_name(&account),
        account.name
    );
    print(found.connection_string)
}

pub fn tier_name(account: &Account) -> String {
    account.redundancy().as_str_name().trim_start_matches("REDUNDANCY_").to_lowercase()
}

pub fn account_json(account: &Account) -> Value {
    json!({
        "name": account.name,
        "redundancy": tier_name(account),
        "region": account.region,
        "zone": (!account.zone.is_empty()).then_some(&account.zone),
        "partitions": account.partitions,
    })
}
