use tonic::{Code, Status};
use zoneq_router::Error;

pub fn status(error: Error) -> Status {
    let code = match error {
        Error::Forbidden => Code::PermissionDenied,
        Error::AccountNotFound | Error::QueueNotFound => Code::NotFound,
        Error::QueueExists | Error::Exists(_) => Code::AlreadyExists,
        Error::Invalid(_) => Code::InvalidArgument,
        Error::Impossible(_) | Error::NoCluster => Code::FailedPrecondition,
        Error::Busy => Code::ResourceExhausted,
        Error::Unavailable => Code::Unavailable,
        Error::Unknown => Code::DeadlineExceeded,
        Error::Unsupported => Code::Unimplemented,
    };
    Status::new(code, error.to_string())
}
