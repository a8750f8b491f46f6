"""Bad input gets Azure's error and changes nothing."""

import contextlib
import random
import socket
from email.utils import formatdate

import pytest

from harness.rest import Rest, message, read_reply

BAD_VALUE = (400, "InvalidQueryParameterValue")
OUT_OF_RANGE = (400, "OutOfRangeQueryParameterValue")
DENIED = (403, "AuthenticationFailed")


@pytest.fixture
def rest(dev):
    return Rest(dev.connection_string)


@pytest.fixture
def untouched(queue):
    """The path of a queue that must be as it was when the test ends."""
    queue.set_queue_metadata({"kept": "yes"})
    queue.send_message("kept")
    yield f"/{queue.queue_name}"
    properties = queue.get_queue_properties()
    assert (properties.metadata, properties.approximate_message_count) == ({"kept": "yes"}, 1)
    assert [(it.content, it.dequeue_count) for it in queue.peek_messages(2)] == [("kept", 0)]


def outcome(reply):
    return reply.status, reply.headers["x-ms-error-code"]


@pytest.mark.parametrize(
    ("request_line", "expected"),
    [
        ("GET /messages?numofmessages=0", OUT_OF_RANGE),
        ("GET /messages?numofmessages=33", OUT_OF_RANGE),
        ("GET /messages?visibilitytimeout=0", OUT_OF_RANGE),
        ("GET /messages?visibilitytimeout=604801", OUT_OF_RANGE),
        ("GET /messages?visibilitytimeout=1.5", BAD_VALUE),
        ("GET /messages?numofmessages=%00%3C", BAD_VALUE),
        ("GET /messages?peekonly=yes", BAD_VALUE),
        ("POST /messages?messagettl=0", BAD_VALUE),
        ("POST /messages?messagettl=-2", BAD_VALUE),
        ("POST /messages?messagettl=5&visibilitytimeout=5", BAD_VALUE),
        ("POST /messages?visibilitytimeout=604800", BAD_VALUE),
        ("POST /messages?visibilitytimeout=-1", OUT_OF_RANGE),
        ("PUT /messages/x?popreceipt=AAAA", BAD_VALUE),
        ("PUT /messages/x?popreceipt=AAAA&visibilitytimeout=0", (404, "MessageNotFound")),
        ("DELETE /messages/x?popreceipt=invalid", BAD_VALUE),
        ("DELETE /messages/x", (400, "MissingRequiredQueryParameter")),
        ("DELETE /messages/?popreceipt=AAAA", (400, "InvalidUri")),
        ("DELETE /messages/a/b", (400, "InvalidUri")),
        ("DELETE /other", (400, "InvalidUri")),
        ("DELETE ?comp=metadata", (405, "UnsupportedHttpVerb")),
        ("DELETE ?comp=other", BAD_VALUE),
        ("PATCH /messages", (405, "UnsupportedHttpVerb")),
        ("PUT -", (400, "InvalidResourceName")),
        ("PUT " + "x" * 63, (400, "OutOfRangeInput")),
        ("DELETE -missing/messages/x?popreceipt=AAAA", (404, "QueueNotFound")),
    ],
)
def test_bad_parameters(rest, untouched, request_line, expected):
    method, path = request_line.split()
    assert outcome(rest.call(method, untouched + path, message("new"))) == expected


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"x-ms-meta-1st": "v"}, (400, "InvalidMetadata")),
        ({"x-ms-meta-a-b": "v"}, (400, "InvalidMetadata")),
        ({"x-ms-meta-a": "é"}, (400, "InvalidMetadata")),
        ({"x-ms-meta-a": "1", "x-ms-meta-A": "2"}, (400, "InvalidMetadata")),
        ({"x-ms-meta-": "v"}, (400, "EmptyMetadataKey")),
        ({"x-ms-meta-a": "v" * 8192}, (400, "MetadataTooLarge")),
        ({"x-ms-version": "latest"}, (400, "InvalidHeaderValue")),
        ({"x-ms-version": None}, (400, "MissingRequiredHeader")),
        ({"x-ms-date": None}, DENIED),
        ({"x-ms-date": formatdate(1e9, usegmt=True)}, DENIED),
        ({"Authorization": "SharedKey devstoreaccount1:AAAA"}, DENIED),
        ({"Authorization": "SharedKey nobody:AAAA"}, DENIED),
        ({"Authorization": "Basic AAAA"}, (400, "InvalidAuthenticationInfo")),
        ({"Transfer-Encoding": "chunked"}, (400, "InvalidInput")),
        ({"Content-Length": "-1"}, (400, "InvalidInput")),
    ],
)
def test_bad_headers(rest, untouched, headers, expected):
    assert outcome(rest.call("PUT", f"{untouched}?comp=metadata", headers=headers)) == expected


@pytest.mark.parametrize("query", ["marker=garbage", "marker=/other/q", "maxresults=0"])
def test_bad_listings(rest, query):
    expected = OUT_OF_RANGE if "maxresults" in query else (400, "OutOfRangeInput")
    assert outcome(rest.call("GET", f"?comp=list&{query}")) == expected


def test_clearing_a_queue_with_no_name_does_not_delete_the_queue_named_messages(account):
    rest = Rest(account)
    assert rest.call("PUT", "/messages").status == 201
    assert outcome(rest.call("DELETE", "//messages")) == (400, "InvalidUri")


def test_nothing_is_served_without_the_accounts_own_key(rest, untouched, account):
    unsigned = f"DELETE /devstoreaccount1{untouched} HTTP/1.1\r\n\r\n".encode()
    assert outcome(rest.send(unsigned)) == (401, "NoAuthenticationInformation")
    assert outcome(Rest(account).call("DELETE", untouched, owner="devstoreaccount1")) == DENIED


def test_oversized_requests_are_refused_before_they_have_arrived(rest, untouched):
    path = f"{untouched}/messages"
    too_large = (413, "RequestBodyTooLarge")
    assert outcome(rest.send(rest.head("POST", path, length=10**12))) == too_large
    chunked = rest.head("POST", path, {"Content-Length": None, "Transfer-Encoding": "chunked"})
    assert outcome(rest.send(chunked + b"ffffffffff\r\n")) == too_large
    assert outcome(rest.send(b"GET / HTTP/1.1\r\nx: " + b"y" * 70_000)) == (400, "InvalidInput")


def test_requests_in_the_forms_that_clients_and_proxies_send(rest, queue):
    path, body = f"/{queue.queue_name}/messages", message("x")
    for headers in [{"Host": "queue.example.test"}, {"x-ms-version": "2099-01-01"}]:
        assert rest.call("POST", path, body, headers).status == 201
    assert rest.call("POST", f"/{path}/?TIMEOUT=99", b"\xef\xbb\xbf" + body).status == 201
    chunked = rest.head("POST", path, {"Content-Length": None, "Transfer-Encoding": "chunked"})
    chunks = b"".join(b"1;note\r\n%c\r\n" % byte for byte in body) + b"0\r\nTrailer: 1\r\n\r\n"
    with rest.connect() as connection:
        for byte in chunked + chunks:
            connection.sendall(bytes([byte]))
        assert read_reply(connection).status == 201
        connection.sendall(rest.head("POST", path, {"Expect": "100-continue"}, len(body)))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert read_reply(connection).status == 201
        closing = rest.head("POST", path, {"Connection": "close"}, len(body))
        connection.sendall(rest.head("POST", path, length=len(body)) + body + closing + body)
        assert connection.makefile("rb").read().count(b"HTTP/1.1 201 Created") == 2
    reply = rest.call("HEAD", f"/{queue.queue_name}?comp=metadata")
    assert reply.headers["x-ms-approximate-messages-count"] == "7"


def test_mangled_requests_get_an_error_or_a_closed_connection(account):
    """The `dev` fixture fails if any of these made a task panic."""
    rest, choices = Rest(account), random.Random(1)
    rest.call("PUT", "/fuzzed")
    pieces = [
        "%",
        "%ff",
        "é",
        "&",
        "=",
        "/",
        "?",
        "-",
        "9" * 19,
        "<",
        "&#",
        ";",
        "<![CDATA[",
        "]]>",
    ]
    framing = [b"\r\n", b"\n", b"\x00", b"\xff", b":", b" ", b"0", b"f" * 17]

    def mangled(text, inserts):
        for _ in range(choices.randrange(3)):
            at = choices.randrange(len(text) + 1)
            text = text[:at] + choices.choice(inserts) + text[at + choices.randrange(4) :]
        return text

    seeds = [
        ("POST", "/fuzzed/messages?messagettl=9223372036854775807&visibilitytimeout=0"),
        ("GET", "/fuzzed/messages?numofmessages=2"),
        ("PUT", f"/fuzzed/messages/{'0' * 32}?popreceipt={'f' * 32}&visibilitytimeout=1"),
        ("GET", f"?comp=list&prefix=f&marker=/{rest.account}/f&maxresults=1&include=metadata"),
    ]
    statuses = set()
    for _ in range(3000):
        method, path = choices.choice(seeds)
        body = mangled(message("a&amp;b").decode(), pieces).encode()
        headers = {"Content-Length": None, "Transfer-Encoding": "chunked"}
        request = rest.head(method, mangled(path, pieces), headers)
        request += b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        with rest.connect() as connection, contextlib.suppress(ConnectionError):
            connection.sendall(choices.choice([request, mangled(request, framing)]))
            connection.shutdown(socket.SHUT_WR)
            statuses.add(read_reply(connection).status)
    assert {200, 201, 400, 403, 404} <= statuses and max(statuses) < 500
