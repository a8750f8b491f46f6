use base64::prelude::{BASE64_STANDARD, Engine};
use tonic::{Request, Response, Status};
use zoneq_proto::catalog;
use zoneq_proto::v1::admin_service_server::AdminService;
use zoneq_proto::v1::{
    Account, CreateAccountRequest, CreateAccountResponse, GetAccountRequest, GetAccountResponse,
    GetClusterRequest, GetClusterResponse, InitClusterRequest, InitClusterResponse, Node,
    Redundancy,
};
use zoneq_router::{NewAccount, NodeStatus};

use crate::Api;
use crate::caller::{Caller, split};
use crate::refusal::respond;

#[tonic::async_trait]
impl AdminService for Api {
    async fn init_cluster(
        &self,
        request: Request<InitClusterRequest>,
    ) -> Result<Response<InitClusterResponse>, Status> {
        let (caller, _) = split(request);
        respond(async {
            Ok(InitClusterResponse { cluster_id: public_id(self.admin(&caller)?.init().await?) })
        })
        .await
    }

    async fn get_cluster(
        &self,
        request: Request<GetClusterRequest>,
    ) -> Result<Response<GetClusterResponse>, Status> {
        let (caller, _) = split(request);
        respond(async {
            let (id, nodes, accounts) = self.admin(&caller)?.status().await?;
            Ok(GetClusterResponse {
                cluster_id: public_id(id),
                nodes: nodes.into_iter().map(public_node).collect(),
                accounts: accounts.into_iter().map(public_account).collect(),
            })
        })
        .await
    }

    async fn create_account(
        &self,
        request: Request<CreateAccountRequest>,
    ) -> Result<Response<CreateAccountResponse>, Status> {
        let (caller, CreateAccountRequest { name, redundancy, region, partitions }) =
            split(request);
        let redundancy = match Redundancy::try_from(redundancy) {
            Ok(Redundancy::None) => catalog::Redundancy::None,
            Ok(Redundancy::Lrs) => catalog::Redundancy::Lrs,
            Ok(Redundancy::Zrs | Redundancy::Unspecified) => catalog::Redundancy::Zrs,
            Err(_) => catalog::Redundancy::Unspecified,
        };
        let new = NewAccount { name, redundancy, region, partitions, keys: None };
        respond(async {
            let created = self.admin(&caller)?.create_account(new).await?;
            let GetAccountResponse { account, keys, connection_string } =
                self.with_keys(&caller, created);
            Ok(CreateAccountResponse { account, keys, connection_string })
        })
        .await
    }

    async fn get_account(
        &self,
        request: Request<GetAccountRequest>,
    ) -> Result<Response<GetAccountResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            Ok(self.with_keys(&caller, self.admin(&caller)?.account(&asked.name).await?))
        })
        .await
    }
}

impl Api {
    fn with_keys(&self, caller: &Caller, account: catalog::Account) -> GetAccountResponse {
        GetAccountResponse {
            connection_string: self.rest.connection_string(
                &caller.host,
                &account.name,
                &account.keys[0],
            ),
            keys: account.keys.iter().map(|key| BASE64_STANDARD.encode(key)).collect(),
            account: Some(public_account(account)),
        }
    }
}

fn public_id(id: u64) -> String {
    format!("{id:016x}")
}

fn public_node(NodeStatus { node, replicas, report }: NodeStatus) -> Node {
    let told = report.unwrap_or_default();
    Node {
        id: public_id(node.id),
        address: node.address,
        region: node.region,
        zone: node.zone,
        up: report.is_some(),
        replicas,
        leaders: told.leaders,
        asleep: told.asleep,
        log_bytes: told.log_bytes,
        log_syncs: told.log_syncs,
        snapshots_installed: told.snapshots_installed,
    }
}

fn public_account(account: catalog::Account) -> Account {
    let redundancy = match account.redundancy() {
        catalog::Redundancy::Unspecified => Redundancy::Unspecified,
        catalog::Redundancy::None => Redundancy::None,
        catalog::Redundancy::Lrs => Redundancy::Lrs,
        catalog::Redundancy::Zrs => Redundancy::Zrs,
    };
    let catalog::Account { name, region, zone, partitions, .. } = account;
    Account { name, redundancy: redundancy.into(), region, zone, partitions }
}
