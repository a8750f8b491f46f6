"""Three node processes and a router, with SDK traffic, while nodes die."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import service, via, wait_for
from harness.rest import Rest, message
from harness.traffic import Traffic

QUEUES = [f"orders-{number}" for number in range(24)]


@pytest.fixture
def scene(start_cluster):
    # With so small a log, a node that is away for a few hundred messages needs snapshots.
    cluster = start_cluster(node_flags=["--log-size", "1MiB"])
    router = cluster.router().wait_until_listening()
    return cluster, Traffic(cluster.account(through=router), QUEUES)


def test_killing_the_leader_and_then_every_node_loses_nothing(scene):
    cluster, traffic = scene
    with traffic:
        traffic.wait_for_progress(300)
        victim = cluster.leader_of(QUEUES[0])
        victim.kill()
        traffic.wait_for_progress(1000)
        victim.start().wait_until_listening()
        wait_for(lambda: cluster.status()[victim.address]["snapshots_installed"] > 0)
        traffic.wait_for_progress(300)

        for node in cluster.nodes:
            node.process.kill()
        for node in cluster.nodes:
            node.kill()
            node.start()
        traffic.wait_for_progress(300)
    # The router held every request until there was a leader again.
    assert traffic.failures == []

    # Leave the restarted node with the longest log, so that it must serve what it caught up on.
    first, second = (node for node in cluster.nodes if node is not victim)
    first.kill()
    traffic.send_to_every_queue()
    second.kill()
    first.start().wait_until_listening()
    assert {cluster.info(queue, through=victim)["leader"] for queue in QUEUES} == {victim.address}
    assert len(traffic.acknowledged) - len(traffic.deleted_at) > 100
    traffic.drain()
    traffic.check()


def test_a_frozen_leader_is_replaced_and_its_late_work_adds_no_copy(scene):
    cluster, traffic = scene
    with traffic:
        for _ in range(2):
            traffic.wait_for_progress(200)
            frozen = cluster.leader_of(QUEUES[0])
            frozen.process.send_signal(signal.SIGSTOP)
            traffic.wait_for_progress(200)
            frozen.process.send_signal(signal.SIGCONT)
    assert traffic.failures == []
    traffic.drain()
    traffic.check()


def test_a_rolling_restart_fails_no_request(scene):
    cluster, traffic = scene
    with traffic:
        for node in cluster.nodes:
            traffic.wait_for_progress(150)
            node.terminate()
            traffic.wait_for_progress(150)
            node.start().wait_until_listening()
    assert traffic.failures == []
    traffic.drain()
    traffic.check()


def test_a_stopping_node_hands_off_its_leads_first(start_cluster):
    cluster = start_cluster()
    client = service(cluster.account())
    for name in QUEUES:
        client.create_queue(name)
    node = cluster.leader_of(QUEUES[0])
    node.terminate()
    assert "handed off every lead" in node.log.read_text()


def test_a_leader_that_comes_back_does_not_unseat_its_successor(start_cluster):
    cluster = start_cluster()
    queue = service(cluster.account(through=cluster.router().wait_until_listening()))
    queue = queue.create_queue("jobs")
    # Three rounds, so that the one who returns has a higher id than its successor in some.
    for _ in range(3):
        returning = cluster.leader_of("jobs")
        returning.kill()
        queue.send_message("x")
        successor = cluster.leader_of("jobs")
        returning.start().wait_until_listening()
        for _ in range(100):
            queue.send_message("x")
            assert cluster.leader_of("jobs") is successor


def test_idle_groups_sleep_write_nothing_and_still_fail_over(start_cluster):
    cluster = start_cluster()
    account = cluster.account()
    queues = [service(account).create_queue(name) for name in QUEUES]
    queues[0].send_message("kept")
    groups = 1 + len({cluster.info(name)["partition"] for name in QUEUES})

    def total(field):
        return sum(node[field] for node in cluster.status().values())

    wait_for(lambda: total("asleep") == groups)
    syncs = total("log_syncs")
    assert [queue.receive_message() for queue in queues[1:]] == [None] * (len(queues) - 1)
    assert (total("log_syncs"), total("asleep")) == (syncs, groups)

    victim = cluster.leader_of(QUEUES[0])
    victim.kill()
    # With no request to prompt them, the survivors elect new leaders and go back to sleep.
    wait_for(lambda: total("asleep") == groups)
    survivor = next(node for node in cluster.nodes if node is not victim)
    assert service(via(account, survivor)).get_queue_client(QUEUES[0]).receive_message()


def test_a_node_with_no_majority_neither_acknowledges_nor_answers(start_cluster):
    cluster = start_cluster()
    account = cluster.account()
    service(account).create_queue("alone")
    leader = cluster.leader_of("alone")
    rest = Rest(via(account, leader))
    assert rest.call("POST", "/alone/messages", message("kept")).status == 201
    for node in cluster.nodes:
        if node is not leader:
            node.kill()
    with ThreadPoolExecutor() as pool:
        send = pool.submit(rest.call, "POST", "/alone/messages", message("maybe"))
        peek = pool.submit(rest.call, "GET", "/alone/messages?peekonly=true")
    assert peek.result().status == 503

    next(node for node in cluster.nodes if node is not leader).start()
    body = rest.call("GET", "/alone/messages?numofmessages=32").body
    assert body.count(">kept<") == 1
    # 503 promises that nothing was stored, and 500 leaves it open.
    assert (send.result().status, body.count(">maybe<")) in [(503, 0), (500, 0), (500, 1)]
