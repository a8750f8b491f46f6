//! Takes each request of a connection from its bytes to its response.

use std::pin::pin;
use std::sync::Arc;
use std::time::SystemTime;

use httpdate::HttpDate;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use zoneq_router::{Account, Principal, Router};

use crate::error::ApiError;
use crate::http::{Broken, Head, Response, Wire};
use crate::operation::{Operation, split_account};
use crate::query::Query;
use crate::shared_key::SignedRequest;
use crate::{execute, metadata};

const VERSION: &str = "x-ms-version";
const CLIENT_REQUEST_ID: &str = "x-ms-client-request-id";

pub struct Service {
    pub router: Arc<Router>,
    /// What clients call this service, if that is not simply its own scheme and their `Host`.
    pub public_url: Option<String>,
    pub scheme: &'static str,
    pub stop: CancellationToken,
}

impl Service {
    /// Serves a connection until it closes, or is idle once the service has been told to stop.
    pub async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let mut wire = Wire::new(stream);
        let mut stopped = pin!(self.stop.cancelled());
        loop {
            tokio::select! {
                biased;
                next = wire.next_request() => if next.is_err() { return },
                () = &mut stopped => return,
            }
            match self.exchange(&mut wire).await {
                Ok(true) => {}
                Ok(false) => return wire.close().await,
                Err(_) => return,
            }
        }
    }

    /// Returns whether the connection can carry another request.
    async fn exchange<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        wire: &mut Wire<S>,
    ) -> Result<bool, Broken> {
        let bytes;
        let mut head = Head::default();
        let outcome = match wire.head().await {
            Ok(read) => {
                bytes = read;
                match Head::parse(&bytes) {
                    Ok(parsed) => {
                        head = parsed;
                        self.answer(wire, &head).await
                    }
                    Err(error) => Err(error.into()),
                }
            }
            Err(broken) => Err(broken),
        };
        let (result, goes_on) = match outcome {
            Ok(result) => (result, head.keeps_alive() && !self.stop.is_cancelled()),
            Err(Broken::Refused(error)) => (Err(error), false),
            Err(Broken::Gone) => return Err(Broken::Gone),
        };
        let response = finish(&head, result);
        wire.respond(
            &head,
            &if goes_on { response } else { response.header("Connection", "close") },
        )
        .await?;
        Ok(goes_on)
    }

    /// The outer error comes before the body has been read, so the connection has to close.
    async fn answer<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        wire: &mut Wire<S>,
        head: &Head<'_>,
    ) -> Result<Result<Response, ApiError>, Broken> {
        let query = Query::parse(head.query);
        // First, so that a caller with no key cannot make this process hold a body.
        let account = self.authenticate(head, &query).await?;
        let body = wire.body(head).await?;
        Ok(match Operation::parse(head, &query, &body) {
            Ok(Operation::Queue(queue, operation)) => {
                execute::on_queue(&account, queue, operation).await
            }
            Ok(Operation::List(list)) => {
                let own =
                    || format!("{}://{}", self.scheme, head.header("host").unwrap_or_default());
                let endpoint = self.public_url.clone().unwrap_or_else(own);
                Box::pin(execute::list(
                    &account,
                    split_account(head.path).0,
                    &endpoint,
                    list,
                    &query,
                ))
                .await
            }
            Err(error) => Err(error),
        })
    }

    async fn authenticate(
        &self,
        head: &Head<'_>,
        query: &Query<'_>,
    ) -> Result<Account<'_>, ApiError> {
        let signed = SignedRequest::parse(head, query, SystemTime::now())?;
        let written = head.header(VERSION).ok_or_else(|| ApiError::missing_header(VERSION))?;
        version(head).ok_or_else(|| ApiError::invalid_header(VERSION, written))?;
        metadata::check_encoding(head)?;
        if !self.router.check_keys(signed.account, |keys| signed.is_signed_by(keys)).await? {
            return Err(signed.mismatch());
        }
        Ok(self
            .router
            .account(Principal::AccountKey(signed.account), split_account(head.path).0)
            .await?)
    }
}

/// Any date will do, so that a new release of a client cannot break its users.
fn version<'a>(head: &'a Head) -> Option<&'a str> {
    head.header(VERSION)
        .filter(|text| text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok())
}

/// Adds the headers that every response has.
fn finish(head: &Head, result: Result<Response, ApiError>) -> Response {
    let id = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
    let version = version(head);
    let has_since = |first: &str| version.is_none_or(|version| version >= first);
    let mut response = result.unwrap_or_else(|error| {
        tracing::debug!(method = head.method, path = head.path, code = error.code(), %id, "refused");
        let response = error.response(id);
        if has_since("2017-07-29") { response.header("x-ms-error-code", error.code()) } else { response }
    });
    if let Some(echo) = head.header(CLIENT_REQUEST_ID).filter(|_| has_since("2019-02-02")) {
        response = response.header(CLIENT_REQUEST_ID, echo);
    }
    if let Some(version) = version {
        response = response.header(VERSION, version);
    }
    response
        .header("Server", "Windows-Azure-Queue/1.0 Microsoft-HTTPAPI/2.0")
        .header("x-ms-request-id", id)
        .header("Date", HttpDate::from(SystemTime::now()))
}
