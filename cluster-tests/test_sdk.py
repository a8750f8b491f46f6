"""Azure's Python SDK against `make run`."""

import asyncio
import time
from datetime import timedelta

import pytest
from azure.core.exceptions import HttpResponseError
from azure.storage.queue import aio

from harness.cluster import service, wait_for, zoneq_json


def error_code(call, *arguments, **options):
    with pytest.raises(HttpResponseError) as raised:
        call(*arguments, **options)
    return raised.value.error_code


def peeked(queue):
    return [message.content for message in queue.peek_messages(32)]


def count(queue):
    return queue.get_queue_properties().approximate_message_count


def test_messages_come_out_in_order_and_once(queue):
    sent = [queue.send_message(f"m{number}") for number in range(70)]
    assert sent[0].expires_on - sent[0].inserted_on == timedelta(days=7)
    received = list(queue.receive_messages(messages_per_page=32))
    assert [(it.id, it.content, it.dequeue_count) for it in received] == [
        (it.id, it.content, 1) for it in sent
    ]
    assert (count(queue), peeked(queue), queue.receive_message()) == (70, [], None)
    for message in received:
        queue.delete_message(message)
    assert count(queue) == 0
    assert error_code(queue.delete_message, received[0]) == "MessageNotFound"


def test_a_lapsed_lease_holds_until_the_message_is_taken_again(queue):
    queue.send_message("slow")
    queue.send_message("overtaken")
    started = time.monotonic()
    slow, overtaken = queue.receive_messages(max_messages=2, visibility_timeout=1)
    wait_for(lambda: peeked(queue) == ["slow", "overtaken"])
    assert time.monotonic() - started >= 0.99
    queue.delete_message(slow)
    again = queue.receive_message()
    assert (again.id, again.dequeue_count) == (overtaken.id, 2)
    assert error_code(queue.delete_message, overtaken) == "MessageNotFound"
    queue.delete_message(again)


def test_an_update_replaces_the_receipt_and_perhaps_the_text(queue):
    sent = queue.send_message("first")
    hidden = queue.update_message(sent.id, sent.pop_receipt, visibility_timeout=600)
    assert peeked(queue) == []
    assert error_code(queue.delete_message, sent) == "MessageNotFound"
    shown = queue.update_message(sent.id, hidden.pop_receipt, visibility_timeout=0)
    assert peeked(queue) == ["first"]
    queue.update_message(sent.id, shown.pop_receipt, content="second")
    message = queue.receive_message()
    assert (message.content, message.dequeue_count) == ("second", 1)
    assert (message.inserted_on, message.expires_on) == (sent.inserted_on, sent.expires_on)


def test_delays_and_lifetimes(dev, queue):
    assert queue.send_message("for ever", time_to_live=-1).expires_on.year == 9999
    long = queue.send_message("long", time_to_live=2**31 - 1)
    assert long.expires_on - long.inserted_on == timedelta(seconds=2**31 - 1)
    queue.send_message("brief", time_to_live=1)
    queue.send_message("soon", visibility_timeout=1)
    queue.send_message("late", visibility_timeout=600)
    wait_for(lambda: peeked(queue) == ["for ever", "long", "soon"])
    queue.receive_message()
    info = zoneq_json("queue", "info", queue.queue_name, *dev.flags)
    assert (info["ready"], info["leased"], info["delayed"], count(queue)) == (2, 1, 1, 4)
    queue.clear_messages()
    assert count(queue) == 0


@pytest.mark.parametrize(
    "text",
    ["<&>\"' ]]>", " \t padded \n", "啊齄😀\ue000", "x" * 65536, "<" * 65536, "é" * 32768],
    ids=["markup", "spaces", "unicode", "largest", "largest-escaped", "largest-two-byte"],
)
def test_text_comes_back_unchanged(queue, text):
    queue.send_message(text)
    assert queue.receive_message().content == text


def test_a_message_over_64_kib_is_refused(queue):
    for size in (65537, 5_000_000):
        assert error_code(queue.send_message, "x" * size) == "RequestBodyTooLarge"
    assert count(queue) == 0


def test_metadata_keeps_its_case_and_compares_without_it(account):
    client = service(account)
    metadata = {"MyKey": "Some <Value>", "a_b": "1", "a1": "2"}
    queue = client.create_queue("tagged", metadata)
    assert queue.get_queue_properties().metadata == metadata
    assert [it.metadata for it in client.list_queues(include_metadata=True)] == [metadata]
    for again, status in [({"A1": "2", "A_B": "1", "mykey": "Some <Value>"}, 204), ({}, 409)]:
        with pytest.raises(HttpResponseError) as raised:
            queue.create_queue(metadata=again)
        assert raised.value.status_code == status
    queue.set_queue_metadata({})
    assert queue.get_queue_properties().metadata == {}


def test_listing_merges_partitions_in_name_order(account):
    client = service(account)
    assert list(client.list_queues()) == []
    names = sorted(f"{prefix}-{number}" for prefix in ("aa", "ab", "b") for number in range(40))
    for name in reversed(names):
        client.create_queue(name)
    assert [it.name for it in client.list_queues()] == names
    pages = [[it.name for it in page] for page in client.list_queues(results_per_page=7).by_page()]
    assert pages == [names[start : start + 7] for start in range(0, len(names), 7)]
    assert [it.name for it in client.list_queues("ab", results_per_page=9)] == names[40:80]


def test_a_queue_made_again_shares_nothing_with_the_old_one(queue):
    old = queue.send_message("old")
    queue.delete_queue()
    assert error_code(queue.send_message, "x") == "QueueNotFound"
    assert error_code(queue.receive_message) == "QueueNotFound"
    queue.create_queue()
    assert queue.send_message("new").id != old.id
    assert error_code(queue.delete_message, old) == "MessageNotFound"
    assert peeked(queue) == ["new"]


def test_the_async_client_with_many_calls_at_once(account):
    async def work(queue):
        done = []
        while message := await queue.receive_message():
            renewed = await queue.update_message(message, visibility_timeout=60)
            await queue.delete_message(renewed)
            done.append(int(message.content))
        return done

    async def scenario():
        async with aio.QueueServiceClient.from_connection_string(account, retry_total=0) as client:
            queue = await client.create_queue("jobs", {"Owner": "me"})
            await asyncio.gather(*(queue.send_message(str(number)) for number in range(300)))
            assert len(await queue.peek_messages(32)) == 32
            shares = await asyncio.gather(*(work(queue) for _ in range(20)))
            assert sorted(number for share in shares for number in share) == list(range(300))
            properties = await queue.get_queue_properties()
            assert properties.approximate_message_count == 0
            listed = [(it.name, it.metadata) async for it in client.list_queues(None, True)]
            assert listed == [("jobs", {"Owner": "me"})]
            await queue.clear_messages()
            await queue.delete_queue()
            assert [it async for it in client.list_queues()] == []

    asyncio.run(scenario())
