"""Every gRPC and JSON call, through a router in a process of its own."""

import base64
import itertools
import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from harness.api import Api, failure, token_of
from harness.cluster import ENVIRONMENT, ROOT, Cluster, service, wait_for, zoneq, zoneq_json

numbers = itertools.count()
SECOND = timedelta(seconds=1)
MIB = 1 << 20


def scene_in(cluster):
    router = cluster.router().wait_until_listening()
    account = cluster.account(through=router)
    return SimpleNamespace(cluster=cluster, router=router, account=account, token=token_of(account))


def new_queue(scene):
    api = Api(scene.router, scene.token, f"queue-{next(numbers)}")
    assert api.CreateQueue().created
    return api


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("grpc") / "cluster", "abc")
    try:
        cluster.admin("cluster", "init")
        yield scene_in(cluster)
    finally:
        cluster.close()


@pytest.fixture
def api(scene):
    return new_queue(scene)


def bodies(messages):
    return [message.body for message in messages]


def receipts(messages):
    return [message.receipt for message in messages]


def invalid(field):
    return ("INVALID_ARGUMENT", "INVALID_ARGUMENT", field)


def test_queues_are_created_changed_listed_purged_and_deleted(scene):
    api = Api(scene.router, token_of(scene.cluster.account("listed")), "jobs")
    assert failure(api.GetQueue) == ("NOT_FOUND", "QUEUE_NOT_FOUND")
    assert [api.CreateQueue(metadata={"Team": "a"}).created for _ in range(2)] == [True, False]
    assert failure(api.CreateQueue) == ("ALREADY_EXISTS", "QUEUE_EXISTS")
    api.UpdateQueue(metadata={"Team": "b"})
    for name in ["job-1", "job-2", "other"]:
        api.CreateQueue(queue=name)
    first = api.ListQueues(prefix="job", page_size=2)
    second = api.ListQueues(prefix="job", page_token=first.next_page_token)
    listed = [(it.name, dict(it.metadata)) for it in [*first.queues, *second.queues]]
    assert listed == [("job-1", {}), ("job-2", {}), ("jobs", {"Team": "b"})]
    assert second.next_page_token == ""

    api.send(b"x" * 100, b"y", b"z")
    api.send(b"later", delay=60 * SECOND)
    api.ReceiveMessages()
    info = api.GetQueue()
    assert (info.ready, info.leased, info.delayed, info.bytes) == (2, 1, 1, 115)
    assert info.HasField("oldest_age")
    api.PurgeQueue()
    assert api.counts() == (0, 0, 0) and not api.GetQueue().HasField("oldest_age")
    api.DeleteQueue()
    assert failure(api.send, b"x") == ("NOT_FOUND", "QUEUE_NOT_FOUND")


def test_bodies_and_typed_properties_come_back_unchanged(api):
    properties = {
        "s": {"string_value": "é\0"},
        "i": {"int_value": -(2**63)},
        "d": {"double_value": 0.1},
        "b": {"bool_value": False},
        "y": {"bytes_value": b"\xff"},
        "t": {"timestamp_value": datetime(2027, 1, 4, tzinfo=UTC)},
        "p": {"duration_value": SECOND},
    }
    large, trace = os.urandom(MIB), "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    sent = [{"body": large, "properties": properties}, {"time_to_live": 60 * SECOND}]
    ids = api.SendMessages(messages=sent, headers=[("traceparent", trace)]).ids
    first, second = api.ReceiveMessages(max_messages=5).messages
    assert ([first.id, second.id], bodies([first, second])) == (ids, [large, b""])
    expected = type(first)(properties=properties | {"traceparent": {"string_value": trace}})
    assert first.properties == expected.properties
    assert not first.HasField("expire_time")
    assert second.expire_time.ToDatetime() - second.send_time.ToDatetime() == 60 * SECOND


def test_responses_stay_within_what_a_default_client_accepts(api):
    for _ in range(3):
        api.send(*[b"x" * MIB] * 3)
    assert len(api.BrowseMessages().messages) == 2
    assert len(api.ReceiveMessages(max_messages=9).messages) == 2
    assert len(api.StreamReceive(credit=7).read(7)) == 7


def test_a_bad_request_names_its_field_and_stores_nothing(api):
    good = {"body": b"good"}
    for bad, field in [
        ({"body": b"x" * (MIB + 1)}, "body"),
        ({"properties": {"a": {}}}, "properties"),
        ({"properties": {"a": {"bytes_value": b"x" * 65536}}}, "properties"),
        ({"properties": {"a": {"timestamp_value": {"seconds": 2**60}}}}, "properties"),
        ({"delay": -SECOND}, "delay"),
        ({"delay": timedelta(days=8)}, "delay"),
        ({"delay": SECOND, "time_to_live": SECOND}, "time_to_live"),
    ]:
        assert failure(api.SendMessages, messages=[good, bad]) == invalid(field)
    assert failure(api.SendMessages) == invalid("messages")
    assert failure(api.SendMessages, messages=[good] * 4097) == invalid("messages")
    assert failure(api.send, *[b"x" * MIB] * 5)[0] == "OUT_OF_RANGE"
    assert failure(api.GetQueue, queue="Bad_Name") == invalid("queue")
    assert failure(api.UpdateQueue, metadata={"a": "1\r\nx: 2"}) == invalid("metadata")
    assert failure(api.UpdateQueue, metadata={"a><b": "1"}) == invalid("metadata")
    assert failure(api.ReceiveMessages, lease=0 * SECOND) == invalid("lease")
    assert failure(api.CompleteMessages, receipts=[b"short"]) == invalid("receipts")
    assert failure(api.DeleteMessages, ids=["1"]) == invalid("ids")
    assert failure(api.BrowseMessages, page_token="x") == invalid("page_token")
    assert api.counts() == (0, 0, 0)


def test_messages_are_completed_abandoned_renewed_and_updated_in_batches(api):
    api.send(b"done", b"back", b"back later", b"renewed", b"updated")
    done, back, later, renewed, updated = api.ReceiveMessages(max_messages=5).messages
    assert api.CompleteMessages(receipts=receipts([done, done])).held == [True, False]
    assert api.AbandonMessages(receipts=receipts([back, done])).held == [True, False]
    assert api.AbandonMessages(receipts=[later.receipt], delay=600 * SECOND).held == [True]
    assert api.RenewLeases(receipts=receipts([renewed, back]), lease=SECOND).held == [True, False]
    assert api.RenewLeases(receipts=[renewed.receipt], lease=600 * SECOND).held == [True]
    changes = [{"receipt": it.receipt, "body": b"new"} for it in (updated, done)]
    new_receipt, nothing = api.UpdateMessages(updates=changes).receipts
    assert (api.counts(), nothing) == ((1, 2, 1), b"")

    browsed = api.BrowseMessages().messages
    assert bodies(browsed) == [b"back", b"back later", b"renewed", b"new"]
    assert [(it.state, it.receipt) for it in browsed] == [(1, b""), (3, b""), (2, b""), (2, b"")]
    assert browsed[2].ready_time.seconds - renewed.ready_time.seconds > 500
    settled = api.CompleteMessages(receipts=[renewed.receipt, updated.receipt, new_receipt])
    assert settled.held == [True, False, True]


def test_browsing_pages_through_everything_and_a_chosen_message_can_be_deleted(api):
    ids = list(api.send(*(b"%d" % number for number in range(250))))
    [leased] = api.ReceiveMessages().messages
    assert api.DeleteMessages(ids=[ids[0], ids[100], ids[100]]).deleted == [True, True, False]
    assert api.CompleteMessages(receipts=[leased.receipt]).held == [False]
    pages = [api.BrowseMessages()]
    while pages[-1].next_page_token:
        pages.append(api.BrowseMessages(page_token=pages[-1].next_page_token))
    assert [len(page.messages) for page in pages] == [100, 100, 48]
    assert [it.id for page in pages for it in page.messages] == ids[1:100] + ids[101:]


def test_a_waiting_receiver_is_woken_by_a_send_a_lapsed_lease_or_a_due_delay(scene, api):
    # Each would fail its deadline if it had to wait for the router to ask again.
    patient = {"wait": 60 * SECOND, "timeout": 6}
    for node in scene.cluster.nodes:
        waiting = api.in_background("ReceiveMessages", lease=SECOND / 2, **patient)
        time.sleep(0.2)
        Api(node, scene.token, api.queue).send(b"now")
        assert bodies(waiting.result(4).messages) == [b"now"]
        [again] = api.in_background("ReceiveMessages", **patient).result(4).messages
        assert again.deliveries == 2
        api.CompleteMessages(receipts=[again.receipt])
    api.send(b"delayed", delay=SECOND / 2)
    assert bodies(api.in_background("ReceiveMessages", **patient).result(4).messages) == [
        b"delayed"
    ]

    waiting = api.in_background("ReceiveMessages", **patient)
    time.sleep(0.2)
    api.DeleteQueue()
    assert failure(waiting.result, 4) == ("NOT_FOUND", "QUEUE_NOT_FOUND")


def test_many_waiting_receivers_each_get_one_message(api):
    waiting = [api.in_background("ReceiveMessages", wait=30 * SECOND) for _ in range(100)]
    time.sleep(0.5)
    ids = [*api.send(b"first"), *api.send(*[b"rest"] * 99)]
    assert sorted(it.id for one in waiting for it in one.result(9).messages) == sorted(ids)


def test_a_wait_ends_empty_in_time_for_its_deadline(api):
    started = time.monotonic()
    assert not api.ReceiveMessages(wait=SECOND / 2).messages
    assert time.monotonic() - started >= 0.5
    assert not api.ReceiveMessages(wait=60 * SECOND, timeout=2).messages


def test_a_send_stream_keeps_its_order_and_outlives_a_bad_batch(api):
    stream = api.StreamSend(messages=[{"body": b"0"}])
    stream.write(messages=[{"body": b"good"}, {"delay": -SECOND}])
    stream.write(queue="elsewhere", messages=[{}])
    for number in range(1, 500):
        stream.write(queue="", messages=[{"body": b"%d" % number}])
    stream.close()
    reasons = [response.failure.reason for response in stream.responses]
    assert reasons == ["", "INVALID_ARGUMENT", "INVALID_ARGUMENT", *[""] * 499]
    received = api.ReceiveMessages(max_messages=1000).messages
    assert bodies(received) == [b"%d" % number for number in range(500)]


def test_a_receive_stream_delivers_exactly_its_credit(api):
    api.send(*[b"x"] * 10)
    stream = api.StreamReceive(credit=3)
    assert len(stream.read(3)) == 3
    time.sleep(0.3)
    assert api.counts() == (7, 3, 0)
    stream.write(credit=9)
    assert len(stream.read(7)) == 7
    stream.close()
    api.send(*[b"y"] * 5)
    assert bodies(it for response in stream.responses for it in response.messages) == [b"y"] * 2

    stopped = api.StreamReceive(credit=100)
    stopped.read(3)
    stopped.write(stop=True)
    assert list(stopped.responses) == []


def test_a_consumer_that_vanishes_holds_only_its_credit_until_the_lease_ends(scene, api):
    api.send(b"held")
    vanishing = Api(scene.router, scene.token, api.queue)
    vanishing.StreamReceive(credit=1000, lease=2 * SECOND).read(1)
    vanishing.channel.close()
    time.sleep(0.3)
    api.send(b"free")
    time.sleep(0.3)
    assert api.counts() == (1, 1, 0)
    taken = api.StreamReceive(credit=2).read(2)
    assert [(it.body, it.deliveries) for it in taken] == [(b"free", 1), (b"held", 2)]


def test_a_consumer_that_stops_reading_does_not_hold_up_the_others(scene, api):
    stalled = Api(scene.router, scene.token, api.queue)
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    stalled.channel = grpc.insecure_channel(f"{scene.router.address}:10010", small_window)
    stream = stalled.StreamReceive(credit=100_000, lease=600 * SECOND)
    api.send(b"first")
    stream.read(1)
    for _ in range(600):
        api.send(b"x" * 16_000)
    ready, leased, _ = api.counts()
    assert ready > 0, f"the stalled consumer was given all {leased}"
    other = api.StreamReceive(credit=ready)
    assert len(other.read(ready)) == ready


def test_streams_go_on_when_the_leader_changes(start_cluster):
    scene = scene_in(start_cluster())
    api = new_queue(scene)
    receiving = api.StreamReceive(credit=10_000, lease=600 * SECOND)
    sending, sent = api.StreamSend(messages=[{"body": b"0"}]), itertools.count(1)
    for stop in ["kill", "terminate", "kill"]:
        leader = scene.cluster.leader_of(api.queue)
        for step in range(600):
            sending.write(messages=[{"body": b"%d" % next(sent)}])
            time.sleep(0.0005)
            if step == 300:
                getattr(leader, stop)()
        leader.start().wait_until_listening()
    sending.close()
    assert [len(response.ids) for response in sending.responses] == [1] * 1801
    assert bodies(receiving.read(1801)) == [b"%d" % number for number in range(1801)]
    assert api.counts() == (0, 1801, 0)

    # An idle stream waits at the leader, and must find the next one.
    leader = scene.cluster.leader_of(api.queue)
    leader.kill()
    survivor = next(node for node in scene.cluster.nodes if node is not leader)
    Api(survivor, scene.token, api.queue).send(b"last")
    assert bodies(receiving.read(1)) == [b"last"]

    waiting = api.in_background("ReceiveMessages", wait=60 * SECOND)
    time.sleep(0.3)
    scene.router.process.terminate()
    assert failure(receiving.read, 1) == ("UNAVAILABLE", "STOPPING")
    assert not waiting.result(5).messages


def test_receivers_of_many_queues_are_woken_promptly_after_an_election(start_cluster):
    cluster = start_cluster()
    router = cluster.router().wait_until_listening()
    token = token_of(cluster.account("shop", "--partitions", "1"))
    queues = [Api(router, token, f"queue-{number}") for number in range(5)]
    waiting = []
    for api in queues:
        api.CreateQueue()
        waiting.append(api.in_background("ReceiveMessages", wait=30 * SECOND))
    time.sleep(0.3)
    leader = cluster.leader_of("queue-0")
    leader.kill()
    survivor = next(node for node in cluster.nodes if node is not leader)
    for api, receiving in zip(queues, waiting, strict=True):
        Api(survivor, token, api.queue).send(b"x")
        assert bodies(receiving.result(4).messages) == [b"x"]


def test_both_apis_see_the_same_queues(scene, api):
    azure = service(scene.account).get_queue_client(api.queue)
    sent = azure.send_message("from <rest>")
    [message] = api.ReceiveMessages().messages
    assert (message.id, message.body) == (sent.id, b"from <rest>")

    unwritable = [b"\xff\x00", b"text with \x01", os.urandom(MIB)]
    api.send("é\r\n<".encode(), b"x" * MIB, *unwritable, properties={"k": {"int_value": 1}})
    received = list(azure.receive_messages(messages_per_page=32))
    in_base64 = [base64.b64encode(body).decode() for body in unwritable]
    assert [it.content for it in received] == ["é\r\n<", "x" * MIB, *in_base64]
    azure.update_message(received[0], content="new")
    [message] = api.ReceiveMessages().messages
    assert (message.body, message.properties["k"].int_value) == (b"new", 1)


def test_every_call_needs_the_right_credential(scene, api):
    unauthenticated = ("UNAUTHENTICATED", "UNAUTHENTICATED")
    for token in [None, "guess", "shop:", "shop:AAAA", scene.token.replace("shop", "nobody")]:
        assert failure(Api(scene.router, token, api.queue).GetQueue) == unauthenticated
    health = health_pb2_grpc.HealthStub(api.channel)
    assert failure(health.Check, health_pb2.HealthCheckRequest()) == unauthenticated

    forbidden = ("PERMISSION_DENIED", "FORBIDDEN")
    stranger = Api(scene.router, token_of(scene.cluster.account("stranger")), api.queue)
    assert failure(stranger.GetQueue, account="shop") == forbidden
    assert failure(stranger.StreamReceive(account="shop", credit=1).read, 1) == forbidden
    for call in [api.InitCluster, api.GetCluster, api.CreateAccount, api.GetAccount]:
        assert failure(call) == forbidden

    token = zoneq("secret", "token", "--secret-file", scene.cluster.secret).stdout.strip()
    administrator = Api(scene.router, token, api.queue)
    assert failure(administrator.GetQueue) == invalid("account")
    assert administrator.GetQueue(account="shop").ready == 0
    assert administrator.GetAccount(name="shop").connection_string == scene.account
    assert administrator.InitCluster().cluster_id == administrator.GetCluster().cluster_id
    assert len(administrator.CreateAccount(name="another").keys) == 2


def test_health_and_reflection(api):
    request = health_pb2.HealthCheckRequest(service="zoneq.v1.MessageService")
    health = health_pb2_grpc.HealthStub(api.channel).Check(request, metadata=api.metadata)
    assert health.status == health.SERVING
    ask = reflection_pb2.ServerReflectionRequest
    questions = [ask(list_services=""), ask(file_containing_symbol="zoneq.v1.Message")]
    reflection = reflection_pb2_grpc.ServerReflectionStub(api.channel)
    listed, file = reflection.ServerReflectionInfo(iter(questions), metadata=api.metadata)
    assert "zoneq.v1.QueueService" in [it.name for it in listed.list_services_response.service]
    assert b"StreamReceive" in file.file_descriptor_response.file_descriptor_proto[0]


def test_unary_calls_as_json(scene, api):
    def post(method, body, token=scene.token, **headers):
        url = f"http://{scene.router.address}:10010/zoneq.v1.MessageService/{method}"
        data = body if isinstance(body, bytes) else json.dumps({"queue": api.queue} | body).encode()
        request = urllib.request.Request(url, data, {"Authorization": f"Bearer {token}"} | headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as reply:
                return reply.status, json.load(reply)
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)["reason"]

    message = {"body": "aGk=", "properties": {"n": {"intValue": 7}}, "time_to_live": "60s"}
    _, sent = post("SendMessages", {"messages": [message]})
    status, received = post("ReceiveMessages", {"lease": "1.5s", "wait": "1s"})
    [message] = received["messages"]
    assert (status, [message["id"]], message["body"]) == (200, sent["ids"], "aGk=")
    assert message["properties"] == {"n": {"intValue": "7"}}
    assert post("CompleteMessages", {"receipts": [message["receipt"]]}) == (200, {"held": [True]})
    assert post("ReceiveMessages", {}) == (200, {"messages": []})

    assert post("ReceiveMessages", {"queue": "missing"}) == (404, "QUEUE_NOT_FOUND")
    assert post("ReceiveMessages", {"misspelt": 1}) == (400, "INVALID_ARGUMENT")
    assert post("ReceiveMessages", b"[" * 100_000) == (400, "INVALID_ARGUMENT")
    assert post("ReceiveMessages", {}, token="guess") == (401, "UNAUTHENTICATED")
    assert post("StreamReceive", {}) == (404, "NO_SUCH_METHOD")


def test_a_deadline_ends_a_call_that_has_no_leader(start_cluster):
    scene = scene_in(start_cluster())
    api = new_queue(scene)
    scene.cluster.nodes[0].kill()
    scene.cluster.nodes[1].kill()
    # Over JSON, since a gRPC client would end the call by itself.
    url = f"http://{scene.router.address}:10010/zoneq.v1.QueueService/PurgeQueue"
    headers = {"Authorization": f"Bearer {scene.token}", "grpc-timeout": "300m"}
    request = urllib.request.Request(url, json.dumps({"queue": api.queue}).encode(), headers)
    with pytest.raises(urllib.error.HTTPError) as raised:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10)
    assert (raised.value.code, json.load(raised.value)["reason"]) == (504, "OUTCOME_UNKNOWN")


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--workload W{number} --seconds 1" for number in range(1, 6)),
        "--workload w5 --seconds 1 --protocol rest --direct",
        "--workload backlog --messages 20000 --direct",
    ],
)
def test_bench_runs_each_workload_and_cleans_up(scene, flags):
    connection = scene.cluster.flags(scene.router)
    report = zoneq_json("bench", "--account", "shop", *flags.split(), *connection)
    assert report["cycles"] > 0 and report["confirm_p99_ms"] >= report["confirm_p50_ms"] > 0
    faults = ["lost", "damaged", "duplicates", "failed_sends", "left_in_queues"]
    assert [report[fault] for fault in faults] == [0] * 5
    wait_for(lambda: not Api(scene.router, scene.token).ListQueues(prefix="bench").queues)


@pytest.mark.parametrize(
    "command",
    [[ROOT / "target/debug/examples/worker"], [sys.executable, ROOT / "examples/python/worker.py"]],
    ids=["rust", "python"],
)
def test_example(dev, command):
    environment = ENVIRONMENT | {"ZONEQ_ENDPOINT": dev.flags[1]}
    output = subprocess.check_output(command, env=environment, text=True, timeout=60)
    assert output == "working on resize\nworking on encode\nworking on publish\n"
