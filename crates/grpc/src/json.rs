//! The unary calls as JSON: `POST /zoneq.v1.SERVICE/METHOD`, in Protobuf's standard JSON mapping.
//!
//! A call is turned into gRPC and its answer turned back, so the two can never differ.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor, SerializeOptions};
use serde_json::json;
use tokio::time::timeout;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tonic_types::StatusExt;
use tower::ServiceExt;
use zoneq_proto::limits::MAX_REQUEST_BYTES;
use zoneq_proto::v1::DESCRIPTORS;

use crate::refusal::Refusal;

/// Base64 and field names make JSON larger than Protobuf.
const MAX_JSON_BYTES: usize = 2 * MAX_REQUEST_BYTES;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// A flag for compression, and a length.
const FRAME_HEADER: usize = 5;

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(DESCRIPTORS).expect("they were built with this program")
});

pub async fn call(routes: Routes, request: Request<Incoming>) -> Result<Response<Body>, Status> {
    let (mut head, body) = request.into_parts();
    let method =
        unary_method(head.uri.path()).filter(|_| head.method == Method::POST).ok_or_else(|| {
            Refusal::new(
                Code::NotFound,
                "NO_SUCH_METHOD",
                "expected POST /zoneq.v1.SERVICE/METHOD, for a unary method",
            )
        })?;
    let body = timeout(BODY_TIMEOUT, Limited::new(body, MAX_JSON_BYTES).collect())
        .await
        .ok()
        .and_then(Result::ok);
    let body = body.ok_or_else(|| {
        Refusal::invalid("request", "must be 8 MiB at most, and arrive within 30 seconds")
    })?;
    let message =
        parse(&method, &body.to_bytes()).map_err(|error| Refusal::invalid("request", error))?;
    let mut frame = vec![0];
    frame.put_u32(message.encoded_len() as u32);
    message.encode_raw(&mut frame);
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));

    let Ok(response) =
        routes.oneshot(Request::from_parts(head, Full::new(Bytes::from(frame)))).await;
    let (head, body) = response.into_parts();
    let body = body.collect().await?;
    let status = Status::from_header_map(body.trailers().unwrap_or(&head.headers));
    if let Some(failed) = status.filter(|status| status.code() != Code::Ok) {
        return Err(failed);
    }
    let answer = DynamicMessage::decode(method.output(), body.to_bytes().slice(FRAME_HEADER..));
    let mut text = serde_json::Serializer::new(Vec::new());
    (answer.map_err(|error| Status::internal(error.to_string()))?)
        .serialize_with_options(&mut text, &SerializeOptions::new().skip_default_fields(false))
        .map_err(|error| Status::internal(error.to_string()))?;
    Ok(response_of(StatusCode::OK, text.into_inner()))
}

fn unary_method(path: &str) -> Option<MethodDescriptor> {
    let (service, name) = path.strip_prefix('/')?.split_once('/')?;
    let method =
        POOL.get_service_by_name(service)?.methods().find(|method| method.name() == name)?;
    (!method.is_client_streaming() && !method.is_server_streaming()).then_some(method)
}

fn parse(method: &MethodDescriptor, body: &[u8]) -> serde_json::Result<DynamicMessage> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
    let mut text = serde_json::Deserializer::from_slice(if body.is_empty() { b"{}" } else { body });
    let message = DynamicMessage::deserialize(method.input(), &mut text)?;
    text.end().map(|()| message)
}

pub fn error(status: &Status) -> Response<Body> {
    let (http_status, code) = match status.code() {
        Code::InvalidArgument => (StatusCode::BAD_REQUEST, "INVALID_ARGUMENT"),
        Code::OutOfRange => (StatusCode::BAD_REQUEST, "OUT_OF_RANGE"),
        Code::FailedPrecondition => (StatusCode::BAD_REQUEST, "FAILED_PRECONDITION"),
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "UNAUTHENTICATED"),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, "PERMISSION_DENIED"),
        Code::NotFound => (StatusCode::NOT_FOUND, "NOT_FOUND"),
        Code::AlreadyExists => (StatusCode::CONFLICT, "ALREADY_EXISTS"),
        Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "RESOURCE_EXHAUSTED"),
        Code::Unimplemented => (StatusCode::NOT_IMPLEMENTED, "UNIMPLEMENTED"),
        Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE"),
        Code::DeadlineExceeded => (StatusCode::GATEWAY_TIMEOUT, "DEADLINE_EXCEEDED"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL"),
    };
    let reason = status.get_details_error_info().map(|info| info.reason);
    let body = json!({ "code": code, "reason": reason, "message": status.message() });
    response_of(http_status, body.to_string().into())
}

fn response_of(status: StatusCode, mut json: Vec<u8>) -> Response<Body> {
    json.push(b'\n');
    let mut response = Response::new(Body::new(Full::new(Bytes::from(json))));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
