"""Signed requests, spelled exactly as a test wants them."""

import base64
import hmac
import http.client
import socket
from collections import namedtuple
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

Reply = namedtuple("Reply", "status reason headers body")

SIGNED_HEADERS = [
    *("content-encoding", "content-language", "content-length", "content-md5", "content-type"),
    *("date", "if-modified-since", "if-match", "if-none-match", "if-unmodified-since", "range"),
]


def fields_of(connection_string):
    return dict(part.split("=", 1) for part in connection_string.rstrip(";").split(";"))


def message(text):
    return f"<QueueMessage><MessageText>{text}</MessageText></QueueMessage>".encode()


class Rest:
    def __init__(self, connection_string):
        fields = fields_of(connection_string)
        self.account = fields["AccountName"]
        self.key = base64.b64decode(fields["AccountKey"])
        self.endpoint = fields["QueueEndpoint"]
        url = urlsplit(self.endpoint)
        self.address = (url.hostname, url.port)

    def head(self, method, path, headers=None, length=0, owner=None):
        """A header whose value is None is left out."""
        defaults = {
            "Host": "{}:{}".format(*self.address),
            "x-ms-version": "2026-10-06",
            "x-ms-date": formatdate(usegmt=True),
            "Content-Length": str(length),
        }
        headers = {k: v for k, v in (defaults | (headers or {})).items() if v is not None}
        target = f"/{owner or self.account}{path}"
        signature = self._sign(method, target, headers)
        headers.setdefault("Authorization", f"SharedKey {self.account}:{signature}")
        lines = [f"{method} {target} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode()

    def _sign(self, method, target, headers):
        pairs = sorted(
            ((name.lower(), value) for name, value in headers.items()), key=lambda p: p[0]
        )
        signed = {name: value for name, value in pairs if (name, value) != ("content-length", "0")}
        path, _, query = target.partition("?")
        parameters = [part.partition("=") for part in query.split("&") if part]
        lines = [
            method,
            *(signed.get(name, "") for name in SIGNED_HEADERS),
            *(f"{name}:{value}" for name, value in pairs if name.startswith("x-ms-")),
            f"/{self.account}{path}",
            *(f"{k}:{v}" for k, v in sorted((k.lower(), unquote(v)) for k, _, v in parameters)),
        ]
        return base64.b64encode(hmac.digest(self.key, "\n".join(lines).encode(), "sha256")).decode()

    def connect(self):
        return socket.create_connection(self.address, timeout=40)

    def send(self, request, method="GET"):
        with self.connect() as connection:
            connection.sendall(request)
            return read_reply(connection, method)

    def call(self, method, path, body=b"", headers=None, owner=None):
        return self.send(self.head(method, path, headers, len(body), owner) + body, method)


def read_reply(connection, method="GET"):
    with http.client.HTTPResponse(connection, method=method) as response:
        response.begin()
        return Reply(response.status, response.reason, response.headers, response.read().decode())
