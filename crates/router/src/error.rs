use zoneq_directory::{Failure, Miss};
use zoneq_proto::catalog::refusal;
use zoneq_proto::queue::Refusal;

/// All but `Unknown` mean that nothing was changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the credential does not allow this")]
    Forbidden,
    #[error("there is no such account")]
    AccountNotFound,
    #[error("there is no such queue")]
    QueueNotFound,
    #[error("the queue exists already, with other metadata")]
    QueueExists,
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Exists(String),
    /// The cluster, as it is, cannot do it.
    #[error("{0}")]
    Impossible(String),
    #[error(
        "this process has not joined a cluster; if the cluster is new, run `zoneq cluster init`"
    )]
    NoCluster,
    #[error("too many requests are waiting; try again shortly")]
    Busy,
    #[error(
        "no leader answered in time, so nothing was changed; `zoneq cluster status` shows which nodes are down"
    )]
    Unavailable,
    #[error("no leader answered in time, and the change may or may not have been made")]
    Unknown,
    #[error("a node did not understand the request, perhaps because it runs an older zoneq")]
    Unsupported,
}

impl From<Miss> for Error {
    fn from(miss: Miss) -> Self {
        if miss.may_apply { Self::Unknown } else { Self::Unavailable }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Missed(miss) => miss.into(),
            Failure::Refused(refusal) => match refusal.kind() {
                refusal::Kind::Invalid => Self::Invalid(refusal.reason),
                refusal::Kind::Exists => Self::Exists(refusal.reason),
                refusal::Kind::Unplaceable => Self::Impossible(refusal.reason),
            },
        }
    }
}

impl Error {
    pub(crate) fn of_refusal(refusal: i32) -> Self {
        match Refusal::try_from(refusal).unwrap_or_default() {
            Refusal::QueueNotFound => Self::QueueNotFound,
            Refusal::QueueExists => Self::QueueExists,
            Refusal::Unknown => Self::Unsupported,
        }
    }
}
