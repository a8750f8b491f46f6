//! Azure's errors. The messages are the service's own, misspelling included.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use uuid::Uuid;
use zoneq_queue::BadName;
use zoneq_router::Error;

use crate::http::Response;
use crate::message_text::MAX_TEXT_BYTES;
use crate::xml::Xml;

#[derive(Debug)]
pub struct ApiError {
    status: u16,
    code: &'static str,
    message: &'static str,
    /// Elements that follow the message.
    details: Vec<(&'static str, String)>,
}

impl ApiError {
    fn new(status: u16, code: &'static str, message: &'static str) -> Self {
        Self { status, code, message, details: Vec::new() }
    }

    pub fn with(mut self, element: &'static str, text: impl ToString) -> Self {
        self.details.push((element, text.to_string()));
        self
    }

    pub fn code(&self) -> &'static str {
        self.code
    }

    pub fn response(&self, request_id: Uuid) -> Response {
        let time = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.7fZ");
        let mut xml = Xml::document(512);
        xml.element("Error", |xml| {
            xml.plain("Code", self.code);
            xml.plain(
                "Message",
                format_args!("{}\nRequestId:{request_id}\nTime:{time}", self.message),
            );
            self.details.iter().for_each(|(element, text)| xml.text(element, text));
        });
        Response::new(self.status, self.message).xml(xml.finish())
    }

    pub fn invalid_input(reason: &str) -> Self {
        Self::new(400, "InvalidInput", "One of the request inputs is not valid.")
            .with("Reason", reason)
    }

    pub fn invalid_uri() -> Self {
        Self::new(
            400,
            "InvalidUri",
            "The requested URI does not represent any resource on the server.",
        )
    }

    pub fn unsupported_verb() -> Self {
        Self::new(405, "UnsupportedHttpVerb", "The resource doesn't support specified Http Verb.")
    }

    pub fn missing_header(name: &str) -> Self {
        let message = "An HTTP header that's mandatory for this request is not specified.";
        Self::new(400, "MissingRequiredHeader", message).with("HeaderName", name)
    }

    pub fn invalid_header(name: &str, value: &str) -> Self {
        let message = "The value for one of the HTTP headers is not in the correct format.";
        Self::new(400, "InvalidHeaderValue", message)
            .with("HeaderName", name)
            .with("HeaderValue", value)
    }

    pub fn missing_parameter(name: &str) -> Self {
        let message = "A query parameter that's mandatory for this request is not specified.";
        Self::new(400, "MissingRequiredQueryParameter", message).with("QueryParameterName", name)
    }

    pub fn invalid_parameter(name: &str, value: &str, reason: &str) -> Self {
        let message =
            "Value for one of the query parameters specified in the request URI is invalid.";
        Self::new(400, "InvalidQueryParameterValue", message)
            .with("QueryParameterName", name)
            .with("QueryParameterValue", value)
            .with("Reason", reason)
    }

    pub fn out_of_range(name: &str, value: i64, allowed: &RangeInclusive<u32>) -> Self {
        let message = "One of the query parameters specified in the request URI is outside the permissible range.";
        Self::new(400, "OutOfRangeQueryParameterValue", message)
            .with("QueryParameterName", name)
            .with("QueryParameterValue", value)
            .with("MinimumAllowed", allowed.start())
            .with("MaximumAllowed", allowed.end())
    }

    pub fn invalid_marker() -> Self {
        Self::new(400, "OutOfRangeInput", "One of the request inputs is out of range.")
    }

    /// `before` is the document up to the fault.
    pub fn invalid_xml(before: &str, reason: &str) -> Self {
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        Self::new(400, "InvalidXmlDocument", "XML specified is not syntactically valid.")
            .with("LineNumber", before.split('\n').count())
            .with("LinePosition", last_line.chars().count() + 1)
            .with("Reason", reason)
    }

    pub fn too_large() -> Self {
        let message = "The request body is too large and exceeds the maximum permissible limit.";
        Self::new(413, "RequestBodyTooLarge", message).with("MaxLimit", MAX_TEXT_BYTES)
    }

    pub fn invalid_metadata() -> Self {
        let message =
            "The metadata specified is invalid. It has characters that are not permitted.";
        Self::new(400, "InvalidMetadata", message)
    }

    pub fn empty_metadata_key(value: &str) -> Self {
        let message = "The key for one of the metadata key-value pairs is empty.";
        Self::new(400, "EmptyMetadataKey", message).with("MetadataValue", value)
    }

    pub fn metadata_too_large() -> Self {
        let message = "The size of the specified metadata exceeds the maximum size permitted.";
        Self::new(400, "MetadataTooLarge", message)
    }

    pub fn message_not_found() -> Self {
        Self::new(404, "MessageNotFound", "The specified message does not exist.")
    }

    pub fn no_credential() -> Self {
        let message = "Server failed to authenticate the request. Please refer to the information in the www-authenticate header.";
        Self::new(401, "NoAuthenticationInformation", message)
    }

    pub fn malformed_credential() -> Self {
        let message = "Authentication information is not given in the correct format. Check the value of Authorization header.";
        Self::new(400, "InvalidAuthenticationInfo", message)
    }

    pub fn authentication_failed(detail: impl ToString) -> Self {
        let message = "Server failed to authenticate the request. Make sure the value of Authorization header is formed correctly including the signature.";
        Self::new(403, "AuthenticationFailed", message).with("AuthenticationErrorDetail", detail)
    }
}

impl From<BadName> for ApiError {
    fn from(error: BadName) -> Self {
        match error {
            BadName::Length => {
                let message =
                    "The specified resource name length is not within the permissible limits.";
                Self::new(400, "OutOfRangeInput", message)
            }
            BadName::Characters => {
                let message = "The specifed resource name contains invalid characters.";
                Self::new(400, "InvalidResourceName", message)
            }
        }
    }
}

impl From<Error> for ApiError {
    /// "Try again" is only ever 500 or 503, the two statuses that every client retries.
    fn from(error: Error) -> Self {
        match error {
            Error::QueueNotFound => {
                Self::new(404, "QueueNotFound", "The specified queue does not exist.")
            }
            Error::QueueExists => {
                Self::new(409, "QueueAlreadyExists", "The specified queue already exists.")
            }
            Error::Forbidden | Error::AccountNotFound => Self::authentication_failed(
                "The path must start with the name of the account that signed the request.",
            ),
            Error::Invalid(reason) | Error::Exists(reason) => Self::invalid_input(&reason),
            Error::Busy | Error::Unavailable | Error::NoCluster | Error::Impossible(_) => {
                let message = "The server is currently unable to receive requests. Please retry your request.";
                Self::new(503, "ServerBusy", message).with("Reason", error)
            }
            Error::Unknown => {
                let message = "The operation could not be completed within the permitted time.";
                Self::new(500, "OperationTimedOut", message).with("Reason", error)
            }
            Error::Unsupported => {
                let message = "The server encountered an internal error. Please retry the request.";
                Self::new(500, "InternalError", message).with("Reason", error)
            }
        }
    }
}
