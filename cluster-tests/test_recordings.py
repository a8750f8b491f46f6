"""Replays exchanges that were recorded against Azure, and compares the responses byte for byte.

Only what differs between any two runs is set aside: ids, receipts, times and the account's name.
"""

import json
import os
import re
import time
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import quote, unquote

import pytest

from harness.rest import Rest

FOLDER = Path(os.environ.get("ZONEQ_REFERENCE", "/nonexistent"), "azure-recordings")
FEATURES_NOT_BUILT = re.compile("comp=(acl|properties|stats)|sig=")
# Set by the HTTP layer, or by CORS rules that were left on the recorded account.
UNCOMPARED_HEADERS = re.compile("server|x-ms-request-id|content-length|vary|access-control-.*")


def scenarios():
    if not FOLDER.is_dir():
        reason = "needs azure-recordings in the folder that ZONEQ_REFERENCE names"
        yield pytest.param([], marks=pytest.mark.skip(reason))
    for file in sorted(FOLDER.glob("*.jsonl")):
        for scenario in map(json.loads, file.read_text().splitlines()):
            steps = [step for step in scenario["steps"] if is_built(step)]
            if scenario["complete"] and steps:
                yield pytest.param(steps, id=f"{file.stem}:{scenario['name']}")


def is_built(step):
    signed_by_key = step.get("auth", "shared_key") == "shared_key"
    # Some recordings do not say that a bearer token was sent, but this error does.
    signed_by_key &= step["resp_headers"].get("x-ms-error-code") != "InvalidAuthenticationInfo"
    return signed_by_key and not FEATURES_NOT_BUILT.search(step["path"])


def joined(body):
    parts = [body] if isinstance(body, str) else body
    return "".join(part if isinstance(part, str) else part[0] * part[1] for part in parts)


def seconds_between(earlier, later):
    return (parsedate_to_datetime(later) - parsedate_to_datetime(earlier)).total_seconds()


def elements(name, body):
    return re.findall(f"<{name}>([^<]*)", body)


def comparable(body):
    def lifetime(match):
        never = "9999" in match[2]
        return f"<Lifetime>{match[2] if never else seconds_between(match[1], match[2])}"

    body = re.sub("<InsertionTime>([^<]+)</InsertionTime><ExpirationTime>([^<]+)", lifetime, body)
    body = re.sub(r"\nRequestId:[0-9a-f-]{36}\nTime:[\d-]{10}T[\d:]{8}\.\d{7}Z", "\n...", body)
    return re.sub("<(PopReceipt|TimeNextVisible|LineNumber|LinePosition)>[^<]+", r"<\1>", body)


class Replay:
    def __init__(self, connection_string):
        self.rest = Rest(connection_string)
        self.live_ids = {}
        # Azure gives all the messages of one Get the same receipt, so the id is part of the key.
        self.live_receipts = {}

    def live_path(self, path):
        target = re.search("/messages/([^?]+).*popreceipt=([^&]*)", path, re.IGNORECASE)
        if target and (key := (target[1], unquote(target[2]))) in self.live_receipts:
            path = path.replace(target[2], quote(self.live_receipts[key], safe=""))
            path = path.replace(target[1], self.live_ids[target[1]])
        return re.sub("marker=(%2F|/)account", f"marker=%2F{self.rest.account}", path)

    def live_body(self, recorded, live):
        ids = list(zip(elements("MessageId", recorded), elements("MessageId", live), strict=False))
        receipts = zip(elements("PopReceipt", recorded), elements("PopReceipt", live), strict=False)
        for (recorded_id, _), (recorded_receipt, live_receipt) in zip(ids, receipts, strict=False):
            self.live_receipts[recorded_id, recorded_receipt] = live_receipt
        for recorded_id, live_id in ids:
            recorded = recorded.replace(recorded_id, self.live_ids.setdefault(recorded_id, live_id))
        recorded = re.sub('(ServiceEndpoint=")[^"]+', rf"\g<1>{self.rest.endpoint}/", recorded)
        return recorded.replace("Marker>/account/", f"Marker>/{self.rest.account}/")

    def step(self, step):
        body = joined(step.get("req_body", "")).encode()
        path = self.live_path(step["path"])
        reply = self.rest.call(step["method"], path, body, step.get("req_headers"))
        assert (reply.status, reply.reason) == (step["status"], step.get("reason", reply.reason))

        recorded_body = joined(step.get("resp_body", ""))
        assert comparable(reply.body) == comparable(self.live_body(recorded_body, reply.body))

        recorded, live = compared_headers(step["resp_headers"]), compared_headers(reply.headers)
        if "x-ms-popreceipt" in recorded:
            recorded_id = re.search("/messages/([^?]+)", step["path"])[1]
            receipt = recorded.pop("x-ms-popreceipt")
            self.live_receipts[recorded_id, receipt] = live.pop("x-ms-popreceipt")
        # Azure's Date can lag the other times by a second, and both are cut to whole seconds.
        hidden_for = seconds_hidden(live, reply.body)
        assert hidden_for == pytest.approx(seconds_hidden(recorded, recorded_body), abs=2)
        assert live == recorded


def compared_headers(headers):
    pairs = ((name.lower(), value) for name, value in headers.items())
    return {name: value for name, value in pairs if not UNCOMPARED_HEADERS.fullmatch(name)}


def seconds_hidden(headers, body):
    """Takes the times out of `headers`."""
    date, in_header = headers.pop("date"), headers.pop("x-ms-time-next-visible", None)
    times = [in_header] if in_header else elements("TimeNextVisible", body)
    return [seconds_between(date, time) for time in times]


def queues_left_on_the_account(steps):
    listed = {name for it in steps for name in elements("Name", joined(it.get("resp_body", "")))}
    return listed - {step["path"].strip("/") for step in steps if step["method"] == "PUT"}


@pytest.mark.parametrize("steps", list(scenarios()))
def test_recording(account, steps):
    replay = Replay(account)
    for name in queues_left_on_the_account(steps):
        assert replay.rest.call("PUT", f"/{name}").status == 201
    for before, step in zip([steps[0], *steps], steps, strict=False):
        pause = seconds_between(before["resp_headers"]["date"], step["resp_headers"]["date"])
        # Waits are not recorded. The ones that matter are those in which a message reappeared.
        hidden_for = seconds_hidden(
            dict(before["resp_headers"]), joined(before.get("resp_body", ""))
        )
        time.sleep(max([0, *(seconds for seconds in hidden_for if seconds <= pause)]))
        replay.step(step)
