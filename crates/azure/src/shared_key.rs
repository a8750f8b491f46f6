//! The `SharedKey` and `SharedKeyLite` schemes.

use std::cmp::Ordering;
use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;

use crate::error::ApiError;
use crate::http::Head;
use crate::query::Query;

const MAX_CLOCK_SKEW: Duration = Duration::from_secs(15 * 60);

/// A request that claims to be signed by an account's key.
pub struct SignedRequest<'a> {
    pub account: &'a str,
    is_lite: bool,
    signature: Vec<u8>,
    head: &'a Head<'a>,
    /// The string that the service itself would sign.
    canonical: String,
}

/// Clients differ in corners of the string that they sign. Each form covers the same content.
#[derive(Clone, Copy, Default)]
struct Dialect {
    order: Order,
    plus_is_space: bool,
    omits_empty_parameters: bool,
    sorts_at_commas: bool,
    folds_whitespace: bool,
}

#[derive(Clone, Copy, Default)]
enum Order {
    #[default]
    Service,
    Bytes,
    IgnoringSymbols,
}

fn other_dialects() -> [Dialect; 7] {
    let service = Dialect::default();
    let dotnet = Dialect { plus_is_space: true, ..service };
    let old_dotnet = Dialect { order: Order::IgnoringSymbols, ..dotnet };
    let go = Dialect { order: Order::Bytes, ..dotnet };
    let old_python = Dialect { order: Order::Bytes, ..service };
    let javascript = Dialect { omits_empty_parameters: true, ..service };
    let java = Dialect { sorts_at_commas: true, ..service };
    let documented = Dialect { folds_whitespace: true, ..service };
    [dotnet, old_dotnet, go, old_python, javascript, java, documented]
}

impl<'a> SignedRequest<'a> {
    pub fn parse(head: &'a Head<'a>, query: &Query, now: SystemTime) -> Result<Self, ApiError> {
        let authorization = head.header("authorization").ok_or_else(ApiError::no_credential)?;
        let (scheme, credential) = authorization.split_once(' ').unwrap_or_default();
        let (account, signature) = (credential.split_once(':'))
            .filter(|_| matches!(scheme, "SharedKey" | "SharedKeyLite"))
            .ok_or_else(ApiError::malformed_credential)?;
        let signature =
            BASE64_STANDARD.decode(signature).map_err(|_| ApiError::malformed_credential())?;
        check_date(head, now)?;
        let is_lite = scheme == "SharedKeyLite";
        let mut signed = Self { account, is_lite, signature, head, canonical: String::new() };
        signed.canonical = signed.string_to_sign(query, Dialect::default());
        Ok(signed)
    }

    pub fn is_signed_by(&self, keys: &[impl AsRef<[u8]>]) -> bool {
        let verifies = |text: &str| {
            let mut keys = keys.iter().map(|key| hmac::Key::new(hmac::HMAC_SHA256, key.as_ref()));
            keys.any(|key| hmac::verify(&key, text.as_bytes(), &self.signature).is_ok())
        };
        verifies(&self.canonical)
            || other_dialects().into_iter().any(|dialect| {
                let raw =
                    self.head.query.replace('+', if dialect.plus_is_space { " " } else { "+" });
                verifies(&self.string_to_sign(&Query::parse(&raw), dialect))
            })
    }

    pub fn mismatch(&self) -> ApiError {
        ApiError::authentication_failed(format_args!(
            "The MAC signature found in the HTTP request '{}' is not the same as any computed \
             signature. Server used following string to sign: '{}'.",
            BASE64_STANDARD.encode(&self.signature),
            self.canonical
        ))
    }

    fn string_to_sign(&self, query: &Query, dialect: Dialect) -> String {
        let Self { head, .. } = self;
        let mut text = String::with_capacity(512);
        text.extend([head.method, "\n"]);
        for &name in if self.is_lite { LITE_HEADERS } else { STANDARD_HEADERS } {
            text.extend([standard_value(head, name), "\n"]);
        }
        let mut headers: Vec<_> = head.prefixed("x-ms-").collect();
        headers.sort_by(|(a, _), (b, _)| dialect.order.compare(a, b));
        for (name, value) in headers {
            let start = text.len();
            text.extend(["x-ms-", name, ":"]);
            text[start..].make_ascii_lowercase();
            if dialect.folds_whitespace {
                text.push_str(&value.split_ascii_whitespace().join(" "));
            } else {
                text.push_str(value);
            }
            text.push('\n');
        }
        text.extend(["/", self.account, if head.path.is_empty() { "/" } else { head.path }]);
        if self.is_lite {
            text.extend(query.get("comp").into_iter().flat_map(|comp| ["?comp=", comp]));
            return text;
        }
        for (name, value) in &query.0 {
            if dialect.sorts_at_commas {
                text.extend(["\n", name, ":", &value.split(',').sorted().join(",")]);
            } else if !(dialect.omits_empty_parameters && value.is_empty()) {
                text.extend(["\n", name, ":", value]);
            }
        }
        text
    }
}

const LITE_HEADERS: &[&str] = &["content-md5", "content-type", "date"];
const STANDARD_HEADERS: &[&str] = &[
    "content-encoding",
    "content-language",
    "content-length",
    "content-md5",
    "content-type",
    "date",
    "if-modified-since",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
    "range",
];

fn standard_value<'a>(head: &'a Head, name: &str) -> &'a str {
    match (name, head.header(name)) {
        ("content-length", Some("0")) if head.header("x-ms-version") >= Some("2015-02-21") => "",
        ("date", Some(_)) if head.header("x-ms-date").is_some() => "",
        (_, value) => value.unwrap_or_default(),
    }
}

fn check_date(head: &Head, now: SystemTime) -> Result<(), ApiError> {
    let Some(date) = head.header("x-ms-date").or_else(|| head.header("date")) else {
        return Err(ApiError::authentication_failed("Request date header not specified"));
    };
    let problem = match httpdate::parse_http_date(date) {
        Ok(time) if time + MAX_CLOCK_SKEW < now => "Request date header too old",
        Ok(time) if time > now + MAX_CLOCK_SKEW => "Request date header is in the future",
        Ok(_) => return Ok(()),
        Err(_) => "The Date header in the request is incorrect",
    };
    Err(ApiError::authentication_failed(format_args!("{problem}: '{date}'")))
}

impl Order {
    fn compare(self, a: &str, b: &str) -> Ordering {
        fn lower(name: &str) -> impl Iterator<Item = u8> {
            name.bytes().map(|byte| byte.to_ascii_lowercase())
        }
        let is_ignored = |byte: &u8| matches!(byte, b'-' | b'\'');
        // Symbols come first, in this order. No header name has the bytes that they stand in for.
        let rank =
            |byte| b"!#$%&*.^_`|~+".iter().position(|&own| own == byte).map_or(byte, |at| at as u8);
        match self {
            Self::Service => {
                let ranks = |name| lower(name).filter(|byte| !is_ignored(byte)).map(rank);
                let hyphens = |name| lower(name).map(|byte| is_ignored(&byte));
                ranks(a).cmp(ranks(b)).then_with(|| hyphens(a).cmp(hyphens(b)))
            }
            Self::Bytes => lower(a).cmp(lower(b)),
            Self::IgnoringSymbols => {
                let letters = |name| lower(name).filter(u8::is_ascii_alphanumeric);
                letters(a).cmp(letters(b))
            }
        }
    }
}

#[cfg(test)]
mod tests;
