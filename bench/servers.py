"""Starts the servers that are compared, each as three processes on loopback, and runs loads on them."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent
ZONEQ = BENCH.parent / "target/release/zoneq"
PEER_BENCH = BENCH.parent / "target/release/peer-bench"
NODES = ["127.0.77.11", "127.0.77.12", "127.0.77.13"]
ROUTER = "127.0.77.20"
# The user's own settings must not point the load at a real cluster.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("ZONEQ_")}

Report = dict[str, Any]


def output(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.check_output(words, text=True, env=ENVIRONMENT).strip()


class Peer:
    def __init__(self, name: str, addresses: str) -> None:
        self.protocol = "amqp" if name == "rabbitmq" else "nats"
        self.addresses = addresses

    def run(self, flags: str) -> Report:
        return dict(json.loads(output(PEER_BENCH, self.protocol, self.addresses, *flags.split())))


@contextmanager
def peer(name: str) -> Iterator[Peer]:
    addresses = output(BENCH / "peers", "up", name)
    try:
        yield Peer(name, addresses)
    finally:
        output(BENCH / "peers", "down", name)


class Zoneq:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder, self.cleanup = folder, cleanup
        self.secret = folder / "secret"
        self.secret.write_text(output(ZONEQ, "secret", "new"))
        self.node_ids: list[int] = []

    def serve(self, address: str, words: str, variables: dict[str, str]) -> int:
        membership = ["--secret-file", str(self.secret), "--join", ",".join(NODES)]
        command = [str(ZONEQ), *words.split(), "--listen", address, "--log", "error", *membership]
        process = subprocess.Popen(command, cwd=self.folder, env=ENVIRONMENT | variables)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process.pid

    def admin(self, words: str, address: str = NODES[0]) -> Report:
        connection = ["--endpoint", f"http://{address}:10010", "--secret-file", self.secret]
        return dict(json.loads(output(ZONEQ, *words.split(), *connection, "--json")))

    def run(self, flags: str) -> Report:
        """Clients connect to their queue's leader, as the peers' do."""
        return self.admin(f"bench --account bench --direct {flags}")

    def run_through_router(self, flags: str) -> Report:
        return self.admin(f"bench --account bench {flags}", ROUTER)

    def start_router(self) -> None:
        self.serve(ROUTER, "router", {})
        self.admin("cluster init", ROUTER)

    def peak_mib(self) -> float:
        statuses = [Path(f"/proc/{node}/status").read_text() for node in self.node_ids]
        return max(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) / 1024

    def cpu_seconds(self) -> list[float]:
        stats = [Path(f"/proc/{node}/stat").read_text().split() for node in self.node_ids]
        return [(int(stat[13]) + int(stat[14])) / os.sysconf("SC_CLK_TCK") for stat in stats]


@contextmanager
def zoneq(slow_sync: bool = False) -> Iterator[Zoneq]:
    with ExitStack() as cleanup:
        cluster = Zoneq(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), cleanup)
        variables = {"LD_PRELOAD": str(cluster.folder / "slow_sync.so")} if slow_sync else {}
        if slow_sync:
            output("cc", "-shared", "-fPIC", BENCH / "slow_sync.c", "-o", variables["LD_PRELOAD"])
        for address, zone in zip(NODES, "abc", strict=True):
            node = cluster.serve(address, f"node --data {zone} --zone {zone}", variables)
            cluster.node_ids.append(node)
        cluster.admin("cluster init")
        cluster.admin("account create bench")
        yield cluster
