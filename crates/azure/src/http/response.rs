use std::fmt::{Display, Write};

pub struct Response {
    status: u16,
    reason: &'static str,
    /// Whole lines.
    headers: String,
    body: String,
}

impl Response {
    pub fn new(status: u16, reason: &'static str) -> Self {
        Self { status, reason, headers: String::with_capacity(384), body: String::new() }
    }

    pub fn ok() -> Self {
        Self::new(200, "OK").header("Cache-Control", "no-cache")
    }

    pub fn created() -> Self {
        Self::new(201, "Created")
    }

    pub fn no_content() -> Self {
        Self::new(204, "No Content")
    }

    /// Neither part may hold a line break. Nothing that arrived in a header can.
    pub fn header(mut self, name: impl Display, value: impl Display) -> Self {
        _ = write!(self.headers, "{name}: {value}\r\n");
        self
    }

    pub fn xml(self, body: String) -> Self {
        Self { body, ..self.header("Content-Type", "application/xml") }
    }

    pub(super) fn encode(&self, with_body: bool) -> String {
        let Self { status, reason, headers, body } = self;
        let mut text = String::with_capacity(64 + reason.len() + headers.len() + body.len());
        _ = write!(
            text,
            "HTTP/1.1 {status} {reason}\r\nContent-Length: {}\r\n{headers}\r\n",
            body.len()
        );
        text.push_str(if with_body { body } else { "" });
        text
    }
}
