use base64::prelude::{BASE64_STANDARD, Engine};
use tonic::{Request, Response, Status};
use zoneq_proto::catalog;
use zoneq_proto::v1::admin_service_server::AdminService;
use zoneq_proto::v1::{
    Account, CreateAccountRequest, CreateAccountResponse, GetClusterRequest, GetClusterResponse,
    InitClusterRequest, InitClusterResponse, Node, Redundancy,
};
use zoneq_router::{Admin, NewAccount, NodeStatus, Principal};

use crate::Service;
use crate::status::status;

impl Service {
    fn admin(&self) -> Result<Admin<'_>, Status> {
        self.router.admin(Principal::Administrator).map_err(status)
    }
}

#[tonic::async_trait]
impl AdminService for Service {
    async fn init_cluster(
        &self,
        _: Request<InitClusterRequest>,
    ) -> Result<Response<InitClusterResponse>, Status> {
        let id = self.admin()?.init().await.map_err(status)?;
        Ok(Response::new(InitClusterResponse { cluster_id: public_id(id) }))
    }

    async fn get_cluster(
        &self,
        _: Request<GetClusterRequest>,
    ) -> Result<Response<GetClusterResponse>, Status> {
        let (id, nodes, accounts) = self.admin()?.status().await.map_err(status)?;
        Ok(Response::new(GetClusterResponse {
            cluster_id: public_id(id),
            nodes: nodes.into_iter().map(public_node).collect(),
            accounts: accounts.into_iter().map(public_account).collect(),
        }))
    }

    async fn create_account(
        &self,
        request: Request<CreateAccountRequest>,
    ) -> Result<Response<CreateAccountResponse>, Status> {
        let admin = self.admin()?;
        let (_, extensions, asked) = request.into_parts();
        let redundancy = match Redundancy::try_from(asked.redundancy) {
            Ok(Redundancy::None) => catalog::Redundancy::None,
            Ok(Redundancy::Lrs) => catalog::Redundancy::Lrs,
            Ok(Redundancy::Zrs | Redundancy::Unspecified) => catalog::Redundancy::Zrs,
            Err(_) => catalog::Redundancy::Unspecified,
        };
        let CreateAccountRequest { name, region, partitions, .. } = asked;
        let new = NewAccount { name, redundancy, region, partitions, keys: None };
        let account = admin.create_account(new).await.map_err(status)?;
        let host = extensions.get().and_then(http::Uri::host).unwrap_or("localhost");
        Ok(Response::new(CreateAccountResponse {
            connection_string: self.rest.connection_string(host, &account.name, &account.keys[0]),
            keys: account.keys.iter().map(|key| BASE64_STANDARD.encode(key)).collect(),
            account: Some(public_account(account)),
        }))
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
