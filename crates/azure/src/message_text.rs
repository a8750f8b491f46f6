//! Reads the text out of `<QueueMessage><MessageText>text</MessageText></QueueMessage>`.

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::Event;

use crate::error::ApiError;
use crate::xml::{first_forbidden, is_allowed};

/// In UTF-8, with entities decoded.
pub const MAX_TEXT_BYTES: usize = 64 << 10;

/// Azure gives no other reason for XML that does not parse.
const UNPARSABLE: &str = "Error parsing Xml content";

pub fn parse(body: &[u8]) -> Result<String, ApiError> {
    let document =
        str::from_utf8(body).map_err(|_| ApiError::invalid_xml("", "The body is not UTF-8"))?;
    let document = document.strip_prefix('\u{feff}').unwrap_or(document);
    if let Some(at) = first_forbidden(document) {
        return Err(ApiError::invalid_xml(&document[..at], UNPARSABLE));
    }
    let mut reader = Reader::from_str(document);
    reader.config_mut().expand_empty_elements = true;
    let text = find_text(&mut reader).map_err(|reason| {
        let read = document.get(..reader.buffer_position() as usize);
        ApiError::invalid_xml(read.unwrap_or_default(), reason)
    })?;
    if text.len() > MAX_TEXT_BYTES { Err(ApiError::too_large()) } else { Ok(text) }
}

fn find_text(reader: &mut Reader<&[u8]>) -> Result<String, &'static str> {
    let (mut text, mut depth, mut has_root) = (None, 0, false);
    loop {
        match (reader.read_event().or(Err(UNPARSABLE))?, depth) {
            (Event::Start(root), 0)
                if !has_root && root.local_name().as_ref() == "QueueMessage" =>
            {
                (has_root, depth) = (true, 1);
            }
            (Event::Start(_), 0) => return Err("The root element must be QueueMessage"),
            (Event::Start(child), 1) if child.local_name().as_ref() == "MessageText" => {
                match text {
                    None => text = Some(read_text(reader)?),
                    Some(_) => return Err("There is more than one MessageText"),
                }
            }
            (Event::Start(_), _) => depth += 1,
            (Event::End(_), _) => depth -= 1,
            (Event::Eof, 0) => return text.ok_or("MessageText is missing"),
            (Event::Text(outside), 0) if !outside.trim().is_empty() => return Err(UNPARSABLE),
            (Event::Eof | Event::DocType(_), _) => return Err(UNPARSABLE),
            _ => {}
        }
    }
}

fn read_text(reader: &mut Reader<&[u8]>) -> Result<String, &'static str> {
    let mut text = String::new();
    loop {
        match reader.read_event().or(Err(UNPARSABLE))? {
            Event::Text(part) => text.push_str(&part.xml10_content()),
            Event::CData(part) => text.push_str(&part.xml10_content()),
            Event::GeneralRef(reference) => match reference.resolve_char_ref() {
                Ok(Some(character)) if is_allowed(character) => text.push(character),
                _ => text.push_str(resolve_xml_entity(&reference).ok_or(UNPARSABLE)?),
            },
            Event::End(_) => return Ok(text),
            Event::Comment(_) | Event::PI(_) => {}
            // Dropping the tags would quietly change the message.
            Event::Start(_) => return Err("MessageText holds an element; write < as &lt;"),
            _ => return Err(UNPARSABLE),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::xml::Xml;

    fn wrapped(inner: &str) -> Result<String, &'static str> {
        let document = format!("<QueueMessage><MessageText>{inner}</MessageText></QueueMessage>");
        parse(document.as_bytes()).map_err(|error| error.code())
    }

    #[test]
    fn text_is_decoded_by_the_rules_of_xml() {
        for (written, meant) in [
            ("", ""),
            (" \t\n ", " \t\n "),
            ("&lt;&amp;&gt;&quot;&apos;&#65;&#x1F600;", "<&>\"'A😀"),
            ("a\r\nb\rc&#xD;d", "a\nb\nc\rd"),
            ("a<![CDATA[<&>]]><!-- note -->b", "a<&>b"),
            ("\u{feff}\u{85}\u{2028}", "\u{feff}\u{85}\u{2028}"),
        ] {
            assert_eq!(wrapped(written).as_deref(), Ok(meant));
        }
        for bad in ["\u{1}", "&#1;", "&#xFFFE;", "\u{ffff}", "&nbsp;", "a & b", "<b>x</b>", "<"] {
            assert_eq!(wrapped(bad), Err("InvalidXmlDocument"), "{bad:?}");
        }
    }

    #[test]
    fn documents_come_in_many_forms() {
        for good in [
            "\u{feff}<?xml version='1.0' standalone=\"yes\"?>\r\n<QueueMessage>\r\n <MessageText>x</MessageText>\r\n</QueueMessage>\r\n",
            "<QueueMessage xmlns='u'><Other><MessageText/></Other><MessageText>x</MessageText></QueueMessage>",
        ] {
            assert_eq!(parse(good.as_bytes()).unwrap(), "x");
        }
        for bad in [
            "",
            "x",
            "<QueueMessage/>",
            "<Other><MessageText>x</MessageText></Other>",
            "<QueueMessage><MessageText>x</MessageText>",
            "<QueueMessage><MessageText>x</MessageText><MessageText/></QueueMessage>",
            "<!DOCTYPE a [<!ENTITY b 'c'>]><QueueMessage><MessageText>x</MessageText></QueueMessage>",
        ] {
            assert_eq!(parse(bad.as_bytes()).unwrap_err().code(), "InvalidXmlDocument", "{bad}");
        }
    }

    #[test]
    fn the_limit_counts_decoded_bytes() {
        assert_eq!(wrapped(&"&quot;".repeat(65536)).unwrap().len(), 65536);
        assert_eq!(wrapped(&("é".repeat(32768) + "x")), Err("RequestBodyTooLarge"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_reads_back(text in "[\t\n\r -\u{fffd}\u{10000}-\u{10ffff}<>&\\]]{0,40}") {
            let mut xml = Xml::document(0);
            xml.element("QueueMessage", |xml| xml.text("MessageText", &text));
            prop_assert_eq!(parse(xml.finish().as_bytes()).unwrap(), text);
        }
    }
}
