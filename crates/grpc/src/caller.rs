//! What a call's headers say: who is calling, and for how long.

use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::request::Parts;
use tokio::time::Instant;
use tonic::Request;
use zoneq_queue::QueueName;
use zoneq_router::{Account, Admin, Principal, Queue};

use crate::Api;
use crate::refusal::Refusal;

#[derive(Clone)]
pub struct Caller {
    /// None for the administrator.
    account: Option<String>,
    pub deadline: Option<Instant>,
    /// The name or address by which it reached this process.
    pub host: String,
    pub traceparent: Option<String>,
}

/// A request's caller, whom the service has put there, and its message.
pub fn split<T>(request: Request<T>) -> (Caller, T) {
    let (_, mut extensions, message) = request.into_parts();
    (extensions.remove().expect("every call is authenticated first"), message)
}

pub fn queue_name(name: &str) -> Result<QueueName, Refusal> {
    name.parse().map_err(|bad| Refusal::invalid("queue", bad))
}

impl Caller {
    fn principal(&self) -> Principal<'_> {
        self.account.as_deref().map_or(Principal::Administrator, Principal::AccountKey)
    }
}

impl Api {
    pub(crate) async fn authenticate(&self, head: &Parts) -> Result<Caller, Refusal> {
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let token = header("authorization").and_then(|value| value.split_once(' '));
        let (_, token) = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(|| {
            Refusal::unauthenticated("the call needs `authorization: Bearer ACCOUNT:KEY`, or the administrator's token")
        })?;
        let is_equal = |own: &[u8], given: &[u8]| verify_slices_are_equal(own, given).is_ok();
        let account = token.trim().split_once(':');
        let is_genuine = match account {
            Some((name, key)) => {
                let key = BASE64_STANDARD.decode(key).unwrap_or_default();
                self.router
                    .check_keys(name, |keys: &[Bytes]| keys.iter().any(|own| is_equal(own, &key)))
                    .await?
            }
            None => self
                .admin_tokens
                .iter()
                .any(|own| is_equal(own.as_bytes(), token.trim().as_bytes())),
        };
        if !is_genuine {
            return Err(Refusal::unauthenticated("the credential is not one of this cluster's"));
        }
        let named_host =
            || header("host")?.parse::<http::uri::Authority>().ok().map(|it| it.host().into());
        Ok(Caller {
            account: account.map(|(name, _)| name.into()),
            deadline: header("grpc-timeout").and_then(timeout).map(|left| Instant::now() + left),
            host: head
                .uri
                .host()
                .map(String::from)
                .or_else(named_host)
                .unwrap_or_else(|| "localhost".into()),
            traceparent: header("traceparent").filter(|value| value.len() <= 512).map(String::from),
        })
    }

    pub(crate) fn admin(&self, caller: &Caller) -> Result<Admin<'_>, Refusal> {
        Ok(self.router.admin(caller.principal())?)
    }

    pub(crate) async fn account(
        &self,
        caller: &Caller,
        named: &str,
    ) -> Result<Account<'_>, Refusal> {
        let name = Some(named).filter(|name| !name.is_empty()).or(caller.account.as_deref());
        let name =
            name.ok_or_else(|| Refusal::invalid("account", "the administrator must name one"))?;
        Ok(self.router.account(caller.principal(), name).await?)
    }

    pub(crate) async fn queue(
        &self,
        caller: &Caller,
        account: &str,
        name: &str,
    ) -> Result<Queue, Refusal> {
        Ok(self.account(caller, account).await?.queue(queue_name(name)?).await?)
    }
}

/// Reads `grpc-timeout`, which tonic does only inside its own server.
fn timeout(header: &str) -> Option<Duration> {
    let (count, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * count.parse().ok()?)
}
