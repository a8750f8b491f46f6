use std::path::Path;

use serde_json::Value;

use super::*;

const DATE: &str = "Mon, 02 Mar 2026 10:00:00 GMT";

fn now() -> SystemTime {
    httpdate::parse_http_date(DATE).unwrap()
}

/// Whether the request passes when the key `k` has signed `signed` for it.
fn passes(request: &str, signed: &str, at: SystemTime) -> bool {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"k"), signed.as_bytes());
    let signature = BASE64_STANDARD.encode(tag);
    let text =
        format!("{request}\r\nDate: {DATE}\r\nAuthorization: SharedKey acct:{signature}\r\n\r\n");
    let head = Head::parse(text.as_bytes()).unwrap();
    SignedRequest::parse(&head, &Query::parse(head.query), at)
        .is_ok_and(|it| it.is_signed_by(&["other", "k"]))
}

fn string(rest: &str) -> String {
    format!("GET\n\n\n\n\n\n{DATE}\n\n\n\n\n\n{rest}")
}

#[test]
fn each_clients_way_of_signing_is_accepted() {
    let metadata = "GET /q HTTP/1.1\r\nx-ms-meta-a1: x  y\r\nX-MS-Meta-A_b: 2\r\nx-ms-meta-aa: 3";
    for (request, signed) in [
        (metadata, "x-ms-meta-a_b:2\nx-ms-meta-a1:x  y\nx-ms-meta-aa:3\n/acct/q"),
        (metadata, "x-ms-meta-a_b:2\nx-ms-meta-a1:x y\nx-ms-meta-aa:3\n/acct/q"),
        (metadata, "x-ms-meta-a1:x  y\nx-ms-meta-a_b:2\nx-ms-meta-aa:3\n/acct/q"),
        (metadata, "x-ms-meta-a1:x  y\nx-ms-meta-aa:3\nx-ms-meta-a_b:2\n/acct/q"),
        ("GET /?P=a+b%2B HTTP/1.1", "/acct/\np:a+b+"),
        ("GET /?P=a+b%2B HTTP/1.1", "/acct/\np:a b+"),
        ("GET /?a=&b=1 HTTP/1.1", "/acct/\nb:1"),
        ("GET /?a=y,x HTTP/1.1", "/acct/\na:x,y"),
    ] {
        assert!(passes(request, &string(signed), now()), "{signed}");
    }
}

#[test]
fn a_changed_or_stale_request_is_refused() {
    let signed = string("/acct/q\na:1");
    assert!(passes("GET /q?a=1 HTTP/1.1", &signed, now() + MAX_CLOCK_SKEW));
    for changed in [
        "PUT /q?a=1 HTTP/1.1",
        "GET /r?a=1 HTTP/1.1",
        "GET /q?a=2 HTTP/1.1",
        "GET /q?a=1&b=1 HTTP/1.1",
        "GET /q?a=1 HTTP/1.1\r\nx-ms-meta-a: 1",
    ] {
        assert!(!passes(changed, &signed, now()), "{changed}");
    }
    let too_far = MAX_CLOCK_SKEW + Duration::from_secs(1);
    assert!(!passes("GET /q?a=1 HTTP/1.1", &signed, now() + too_far));
    assert!(!passes("GET /q?a=1 HTTP/1.1", &signed, now() - too_far));
}

/// `make test` runs it when the vectors are there.
#[test]
#[ignore = "needs signing-vectors.json in the folder that ZONEQ_REFERENCE names"]
fn reference_signing_vectors() {
    let path = Path::new(&std::env::var("ZONEQ_REFERENCE").unwrap()).join("signing-vectors.json");
    let file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let key = BASE64_STANDARD.decode(text(&file["account_key"])).unwrap();
    let now = text(&file["now"]).parse::<jiff::Timestamp>().unwrap().into();
    let vectors = file["vectors"].as_array().unwrap().iter();
    let vectors: Vec<_> =
        vectors.filter(|vector| text(&vector["kind"]).starts_with("shared_key")).collect();
    assert!(vectors.len() >= 40);
    for vector in vectors {
        let mut request =
            format!("{} {} HTTP/1.1\r\n", text(&vector["method"]), text(&vector["url"]));
        for header in vector["headers"].as_array().unwrap() {
            request += &format!("{}: {}\r\n", text(&header[0]), text(&header[1]));
        }
        request += &format!("Authorization: {}\r\n\r\n", text(&vector["authorization"]));
        let head = Head::parse(request.as_bytes()).unwrap();
        let signed = SignedRequest::parse(&head, &Query::parse(head.query), now).unwrap();
        assert_eq!(signed.canonical, text(&vector["string_to_sign"]), "{}", vector["name"]);
        assert!(signed.is_signed_by(&[&key]), "{}", vector["name"]);
        assert!(!signed.is_signed_by(&[&key[1..]]), "{}", vector["name"]);
    }
}
