//! Errors, as gRPC statuses with `google.rpc` details.

use std::time::Duration;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};
use zoneq_proto::limits::{ERROR_DOMAIN, OUTCOME_UNKNOWN, Violation};
use zoneq_proto::v1::Failure;
use zoneq_router::Error;

const RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Refusal {
    code: Code,
    reason: &'static str,
    message: String,
    field: Option<&'static str>,
}

impl Refusal {
    pub fn new(code: Code, reason: &'static str, message: impl ToString) -> Self {
        Self { code, reason, message: message.to_string(), field: None }
    }

    pub fn invalid(field: &'static str, problem: impl std::fmt::Display) -> Self {
        let message = format_args!("`{field}`: {problem}");
        Self { field: Some(field), ..Self::new(Code::InvalidArgument, "INVALID_ARGUMENT", message) }
    }

    pub fn unauthenticated(message: &str) -> Self {
        Self::new(Code::Unauthenticated, "UNAUTHENTICATED", message)
    }

    pub fn deadline_passed() -> Self {
        Self::new(Code::DeadlineExceeded, OUTCOME_UNKNOWN, "the call's deadline has passed")
    }

    pub fn stopping() -> Self {
        Self::new(Code::Unavailable, "STOPPING", "this process is stopping; connect again")
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (code, reason) = match error {
            Error::Forbidden => (Code::PermissionDenied, "FORBIDDEN"),
            Error::AccountNotFound => (Code::NotFound, "ACCOUNT_NOT_FOUND"),
            Error::QueueNotFound => (Code::NotFound, "QUEUE_NOT_FOUND"),
            Error::QueueExists => (Code::AlreadyExists, "QUEUE_EXISTS"),
            Error::Exists(_) => (Code::AlreadyExists, "ALREADY_EXISTS"),
            Error::Invalid(_) => (Code::InvalidArgument, "INVALID_ARGUMENT"),
            Error::Impossible(_) => (Code::FailedPrecondition, "IMPOSSIBLE"),
            Error::NoCluster => (Code::FailedPrecondition, "NO_CLUSTER"),
            Error::Busy => (Code::ResourceExhausted, "BUSY"),
            Error::Unavailable => (Code::Unavailable, "NO_LEADER"),
            Error::Unknown => (Code::DeadlineExceeded, OUTCOME_UNKNOWN),
            Error::Unsupported => (Code::Unimplemented, "UNSUPPORTED"),
        };
        Self::new(code, reason, error)
    }
}

impl From<Violation> for Refusal {
    fn from(Violation(field, problem): Violation) -> Self {
        Self::invalid(field, problem)
    }
}

impl From<Refusal> for Status {
    fn from(Refusal { code, reason, message, field }: Refusal) -> Self {
        let mut details = ErrorDetails::with_error_info(reason, ERROR_DOMAIN, []);
        if let Some(field) = field {
            details.add_bad_request_violation(field, &message);
        }
        if matches!(code, Code::Unavailable | Code::ResourceExhausted) {
            details.set_retry_info(Some(RETRY_DELAY));
        }
        Self::with_error_details(code, message, details)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self { code: refusal.code.into(), reason: refusal.reason.into(), message: refusal.message }
    }
}

/// Runs a call's work, which can use `?` on any error that becomes a `Refusal`.
pub async fn respond<T>(
    work: impl Future<Output = Result<T, Refusal>>,
) -> Result<tonic::Response<T>, Status> {
    Ok(tonic::Response::new(work.await?))
}
