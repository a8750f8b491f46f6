//! Writes XML exactly as Azure does.

use std::fmt::{Display, Write};

pub struct Xml(String);

/// Whether XML 1.0 can carry the character at all.
pub fn is_allowed(character: char) -> bool {
    matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

/// False only if every character is allowed. It has no early exit, so that it vectorizes.
fn may_be_forbidden(text: &str) -> bool {
    text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == 0xef))
}

pub fn first_forbidden(text: &str) -> Option<usize> {
    if may_be_forbidden(text) { text.find(|character| !is_allowed(character)) } else { None }
}

impl Xml {
    pub fn document(capacity: usize) -> Self {
        let mut text = String::with_capacity(capacity);
        text.push_str("\u{feff}<?xml version=\"1.0\" encoding=\"utf-8\"?>");
        Self(text)
    }

    pub fn finish(self) -> String {
        self.0
    }

    pub fn element(&mut self, name: &str, content: impl FnOnce(&mut Self)) {
        self.0.extend(["<", name]);
        self.complete(name, content);
    }

    pub fn element_with(
        &mut self,
        name: &str,
        (key, value): (&str, &str),
        content: impl FnOnce(&mut Self),
    ) {
        self.0.extend(["<", name, " ", key, "=\"", &quick_xml::escape::escape(value), "\""]);
        self.complete(name, content);
    }

    fn complete(&mut self, name: &str, content: impl FnOnce(&mut Self)) {
        self.0.push('>');
        let start = self.0.len();
        content(self);
        if self.0.len() == start {
            self.0.replace_range(start - 1.., " />");
        } else {
            self.0.extend(["</", name, ">"]);
        }
    }

    /// For a value that has no special characters, such as a number or a time.
    pub fn plain(&mut self, name: &str, value: impl Display) {
        self.element(name, |xml| _ = write!(xml.0, "{value}"));
    }

    pub fn text(&mut self, name: &str, text: &str) {
        self.element(name, |xml| xml.escape(text));
    }

    fn escape(&mut self, text: &str) {
        if !may_be_forbidden(text) && memchr::memchr3(b'&', b'<', b'>', text.as_bytes()).is_none() {
            return self.0.push_str(text);
        }
        for character in text.chars() {
            match character {
                '&' => self.0.push_str("&amp;"),
                '<' => self.0.push_str("&lt;"),
                '>' => self.0.push_str("&gt;"),
                // A parser would turn a bare one into a line feed.
                '\r' => self.0.push_str("&#xD;"),
                _ if is_allowed(character) => self.0.push(character),
                _ => self.0.push(char::REPLACEMENT_CHARACTER),
            }
        }
    }
}
