use std::borrow::Cow;

use crate::error::ApiError;

/// A request's first line and headers.
#[derive(Default)]
pub struct Head<'a> {
    pub method: &'a str,
    /// Still percent-encoded.
    pub path: &'a str,
    pub query: &'a str,
    pub headers: Vec<(&'a str, Cow<'a, str>)>,
    is_http_1_1: bool,
}

pub enum Framing {
    Length(u64),
    Chunked,
}

impl<'a> Head<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ApiError> {
        let mut slots = vec![httparse::EMPTY_HEADER; memchr::memchr_iter(b'\n', bytes).count()];
        let mut request = httparse::Request::new(&mut slots);
        if !request.parse(bytes).is_ok_and(|status| status.is_complete()) {
            return Err(ApiError::invalid_input("The request is not valid HTTP/1.1."));
        }
        let mut target = request.path.unwrap_or_default();
        // A client that takes this for a proxy sends the whole URL.
        if let Some(rest) = target.strip_prefix("http://").or(target.strip_prefix("https://")) {
            target = &rest[rest.find(['/', '?']).unwrap_or(rest.len())..];
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let headers = request.headers.iter();
        Ok(Self {
            method: request.method.unwrap_or_default(),
            path,
            query,
            headers: headers
                .map(|header| (header.name, String::from_utf8_lossy(header.value)))
                .collect(),
            is_http_1_1: request.version == Some(1),
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let named = self.headers.iter().filter(move |(own, _)| own.eq_ignore_ascii_case(name));
        named.map(|(_, value)| &**value)
    }

    /// Headers whose names start with `prefix` in any case, with the rest of each name.
    pub fn prefixed(&self, prefix: &str) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().filter_map(move |(name, value)| {
            let (start, rest) = name.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix).then_some((rest, &**value))
        })
    }

    pub fn keeps_alive(&self) -> bool {
        let mut options = self.all("connection").flat_map(|value| value.split(','));
        self.is_http_1_1 && !options.any(|option| option.trim().eq_ignore_ascii_case("close"))
    }

    pub fn expects_continue(&self) -> bool {
        self.is_http_1_1
            && self.header("expect").is_some_and(|v| v.eq_ignore_ascii_case("100-continue"))
    }

    /// Anything that a proxy might read in another way is refused.
    pub fn framing(&self) -> Result<Framing, ApiError> {
        let (mut lengths, mut codings) =
            (self.all("content-length"), self.all("transfer-encoding"));
        let framing = match (lengths.next(), codings.next(), lengths.next().or(codings.next())) {
            (None, None, _) => Some(Framing::Length(0)),
            (Some(length), None, None) if !length.starts_with('+') => {
                length.parse().ok().map(Framing::Length)
            }
            (None, Some(coding), None) => {
                coding.eq_ignore_ascii_case("chunked").then_some(Framing::Chunked)
            }
            _ => None,
        };
        framing
            .ok_or_else(|| ApiError::invalid_input("Send one Content-Length, or a chunked body."))
    }
}
