use std::path::PathBuf;

use anyhow::Result;
use zoneq_secret::ClusterSecret;

use super::output::print;

#[derive(clap::Subcommand)]
pub enum SecretCommand {
    /// Print a new cluster secret. Keep it: no data can be read without it
    New,
    /// Print the certificate authority that clients must trust for TLS, in PEM
    Authority(SecretFile),
    /// Print the administrator's bearer token, for gRPC and JSON calls
    Token(SecretFile),
}

#[derive(clap::Args)]
pub struct SecretFile {
    /// The file that holds the cluster secret
    #[arg(long, value_name = "FILE")]
    secret_file: PathBuf,
}

pub fn secret(command: SecretCommand) -> Result<()> {
    match command {
        SecretCommand::New => print(zoneq_secret::generate()),
        SecretCommand::Token(SecretFile { secret_file }) => {
            print(ClusterSecret::read(&secret_file)?.admin_token())
        }
        SecretCommand::Authority(SecretFile { secret_file }) => print(
            ClusterSecret::read(&secret_file)?.client_authority().certificate_pem().trim_end(),
        ),
    }
}
