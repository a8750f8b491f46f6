use std::error::Error as _;

use tonic::{Code, ConnectError, Status};
use tonic_types::StatusExt;
use zoneq_proto::limits::{ERROR_DOMAIN, OUTCOME_UNKNOWN, Violation};
use zoneq_proto::v1::Failure;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was changed. `reason` is a word such as `QUEUE_NOT_FOUND`.
    #[error("{message}")]
    Failed { code: Code, reason: String, message: String },
    /// The change may or may not have been made. Sending again may store a message twice.
    #[error("the outcome is unknown: {0}")]
    Unknown(String),
}

impl Error {
    /// Empty if the outcome is unknown.
    pub fn reason(&self) -> &str {
        match self {
            Self::Failed { reason, .. } => reason,
            Self::Unknown(_) => "",
        }
    }

    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::Failed {
            code: Code::InvalidArgument,
            reason: "INVALID_ARGUMENT".into(),
            message: message.to_string(),
        }
    }

    /// For an error in a step that changes nothing, whatever became of it.
    pub(crate) fn harmless(self) -> Self {
        match self {
            Self::Unknown(message) => Self::unreachable(message),
            failed => failed,
        }
    }

    fn unreachable(message: String) -> Self {
        Self::Failed { code: Code::Unavailable, reason: "UNREACHABLE".into(), message }
    }

    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::Failed { code: Code::Unavailable | Code::ResourceExhausted, .. })
    }
}

impl From<Status> for Error {
    /// Only the server's own word, or a connection that was never made, proves that nothing
    /// changed.
    fn from(status: Status) -> Self {
        let (code, message) = (status.code(), status.message().to_owned());
        if let Some(info) =
            status.get_details_error_info().filter(|info| info.domain == ERROR_DOMAIN)
        {
            return Failure { code: code.into(), reason: info.reason, message }.into();
        }
        let causes = || std::iter::successors(status.source(), |&cause| cause.source());
        let message = causes().last().map_or(message, ToString::to_string);
        match code {
            _ if causes().any(|cause| cause.is::<ConnectError>()) => {
                Self::unreachable(format!("cannot connect: {message}"))
            }
            // The request was too large to be read.
            Code::OutOfRange => Self::invalid(message),
            _ => Self::Unknown(message),
        }
    }
}

impl From<Failure> for Error {
    fn from(Failure { code, reason, message }: Failure) -> Self {
        if reason == OUTCOME_UNKNOWN {
            Self::Unknown(message)
        } else {
            Self::Failed { code: code.into(), reason, message }
        }
    }
}

impl From<Violation> for Error {
    fn from(Violation(field, problem): Violation) -> Self {
        Self::invalid(format_args!("`{field}`: {problem}"))
    }
}
