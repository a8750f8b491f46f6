"""Founding a cluster, placing accounts, and the mistakes that an operator can make."""

import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import Server, new_address, service, via, wait_for, zoneq
from harness.rest import Rest


def refusal(cluster, *arguments):
    result = zoneq(*arguments, *cluster.flags())
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def test_init_at_every_node_at_once_founds_one_cluster(start_cluster):
    cluster = start_cluster(init=False)
    cluster.nodes[0].wait_until_listening()
    assert "zoneq cluster init" in refusal(cluster, "cluster", "status")
    with ThreadPoolExecutor() as pool:
        places = [*cluster.nodes, cluster.router()]
        results = list(pool.map(lambda it: cluster.admin("cluster", "init", through=it), places))
    assert results == [cluster.admin("cluster", "init")] * 4
    assert [(it["zone"], it["up"]) for it in cluster.status().values()] == [
        (zone, True) for zone in "abc"
    ]


def test_tiers_are_placed_by_zone_or_refused(start_cluster):
    cluster = start_cluster("aab")
    create = ["account", "create", "early", "--redundancy"]
    assert "takes 3 zones and region `r1` has 2" in refusal(cluster, *create, "zrs")
    assert "takes 3 nodes in one zone" in refusal(cluster, *create, "lrs")
    assert "no node is in region `r9`" in refusal(cluster, *create, "none", "--region", "r9")
    assert "lower-case" in refusal(cluster, "account", "create", "Bad-Name")

    late = [cluster.node("a"), cluster.node("c")]
    wait_for(lambda: len(cluster.status()) == 5)
    zone_of = {address: node["zone"] for address, node in cluster.status().items()}
    for tier, zones in [("zrs", {"abc"}), ("lrs", {"aaa"}), ("none", {"a", "b", "c"})]:
        account = cluster.account(tier, "--redundancy", tier)
        for name in [f"queue-{number}" for number in range(8)]:
            service(account).create_queue(name).send_message(name)
            replicas = set(cluster.info(name, tier)["replicas"])
            assert "".join(sorted(zone_of[address] for address in replicas)) in zones
            for node in cluster.nodes + late:
                [message] = service(via(account, node)).get_queue_client(name).peek_messages()
                assert message.content == name
    assert "already exists" in refusal(cluster, "account", "create", "zrs")


def test_one_node_is_a_cluster_and_keeps_its_data(start_cluster):
    cluster = start_cluster("a")
    queue = service(cluster.account("solo", "--redundancy", "none")).create_queue("jobs")
    queue.send_message("kept")
    cluster.nodes[0].kill()
    cluster.nodes[0].start().wait_until_listening()
    assert queue.receive_message().content == "kept"


def test_a_node_can_come_back_at_another_address(start_cluster):
    cluster = start_cluster()
    queue = service(cluster.account()).create_queue("jobs")
    cluster.nodes[2].terminate()
    moved = cluster.node("c", data=cluster.nodes[2].data)
    wait_for(lambda: cluster.status().get(moved.address, {}).get("up"))
    cluster.nodes[1].kill()
    queue.send_message("needs the moved node")
    assert len(cluster.status()) == 3


def test_a_wrong_secret_is_named_as_the_cause(start_cluster, tmp_path):
    cluster = start_cluster()
    wrong = tmp_path / "wrong"
    wrong.write_text(zoneq("secret", "new").stdout)
    assert "cluster secret is wrong" in cluster.router(secret=wrong).refusal()
    assert "cluster secret is wrong" in cluster.node("a", secret=wrong).refusal()
    endpoint = cluster.flags()[:2]
    result = zoneq("cluster", "status", *endpoint, "--secret-file", wrong)
    assert "is not this cluster's" in result.stderr
    assert "needs its secret" in zoneq("cluster", "status", *endpoint).stderr

    stopped = cluster.nodes[2]
    assert "another zoneq process" in cluster.node("c", data=stopped.data).refusal()
    stopped.terminate()
    assert "secret is wrong" in cluster.node("c", data=stopped.data, secret=wrong).refusal()
    assert "zone `c`" in cluster.node("b", data=stopped.data).refusal()


def test_another_clusters_data_directory_is_named_as_the_cause(start_cluster):
    cluster = start_cluster()
    other = start_cluster("a", secret=cluster.secret)
    other.nodes[0].terminate()
    assert "belongs to another cluster" in cluster.node("a", data=other.nodes[0].data).refusal()
    assert len(cluster.status()) == 3


def test_no_user_text_or_key_is_readable_on_disk(start_cluster):
    cluster = start_cluster()
    account = cluster.account("secretaccount")
    queue = service(account).create_queue("secretqueue", {"secretname": "secretvalue"})
    queue.send_message("secrettext")
    for node in cluster.nodes:
        node.terminate()
        files = {file: file.read_bytes() for file in node.data.rglob("*") if file.is_file()}
        assert any(file.suffix == ".sst" for file in files)
        needles = [b"secret" + end for end in (b"account", b"queue", b"name", b"value", b"text")]
        needles += [Rest(account).key, cluster.secret.read_bytes().strip()]
        assert [file for file, data in files.items() if any(it in data for it in needles)] == []


def test_the_peer_port_demands_a_certificate(start_cluster):
    node = start_cluster("a").nodes[0]
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        context.wrap_socket(socket.create_connection((node.address, 10011), 10)) as connection,
        pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
    ):
        connection.recv(1)


def test_off_loopback_plain_http_has_to_be_asked_for(start_cluster, tmp_path):
    cluster = start_cluster("a")
    authority = tmp_path / "authority.pem"
    authority.write_text(zoneq("secret", "authority", "--secret-file", cluster.secret).stdout)
    for flags, scheme, other in [([], "https", "http"), (["--allow-http"], "http", "https")]:
        with socket.create_server(("", 0)) as first, socket.create_server(("", 0)) as second:
            rest_port, grpc_port = first.getsockname()[1], second.getsockname()[1]
        command = ["router", "--secret-file", cluster.secret, "--join", cluster.join, *flags]
        command += ["--rest-port", rest_port, "--grpc-port", grpc_port]
        router = Server(tmp_path, command, "0.0.0.0").start()
        cluster.servers.append(router)

        def admin(scheme, words, port=grpc_port):
            settings = {"ZONEQ_SECRET_FILE": str(cluster.secret), "ZONEQ_JSON": "1"}
            return zoneq(*words.split(), ZONEQ_ENDPOINT=f"{scheme}://127.0.0.1:{port}", **settings)

        assert admin(scheme, "cluster init").returncode == 0
        assert admin(other, "cluster status").returncode == 1
        created = json.loads(admin(scheme, f"account create {scheme} --redundancy none").stdout)
        account = created["connection_string"]
        assert f"QueueEndpoint={scheme}://127.0.0.1:{rest_port}/{scheme};" in account
        queue = service(account, connection_verify=str(authority)).create_queue("jobs")
        queue.send_message("hello")
        assert queue.receive_message().content == "hello"


def test_the_public_url_goes_into_connection_strings(start_cluster):
    cluster = start_cluster("a", node_flags=["--public-url", "https://queues.example.test/"])
    account = cluster.account("shop", "--redundancy", "none")
    assert account.endswith("QueueEndpoint=https://queues.example.test/shop;")


def test_dev_keeps_its_data_and_its_public_key_to_loopback(tmp_path):
    command = ["dev", "--data", tmp_path / "data"]
    assert "--allow-development-key" in Server(tmp_path, command, "0.0.0.0").start().refusal()
    texts = []
    for text in ["before a crash", "before a stop", "last"]:
        dev = Server(tmp_path, command, new_address()).start()
        try:
            wait_for(lambda dev=dev: "QueueEndpoint" in dev.log.read_text())
            client = service(dev.log.read_text().split()[-1])
            queue = client.get_queue_client("jobs") if texts else client.create_queue("jobs")
            assert [message.content for message in queue.peek_messages(32)] == texts
            texts.append(queue.send_message(text).content)
            if "stop" in text:
                dev.terminate()
        finally:
            dev.kill()
