"""Real zoneq processes, each on a loopback address of its own and the default ports."""

import json
import os
import secrets
import signal
import socket
import subprocess
import time
from pathlib import Path

from azure.storage.queue import QueueServiceClient

ROOT = Path(__file__).resolve().parents[2]
ZONEQ = ROOT / "target/release/zoneq"
# The developer's own settings must not point a test at a real cluster.
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith(("ZONEQ_", "AZURE_"))
}


def new_address():
    return ".".join(["127", *(str(1 + secrets.randbelow(250)) for _ in range(3))])


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return result


def zoneq(*arguments, **variables):
    command = [ZONEQ, *map(str, arguments)]
    environment = ENVIRONMENT | variables
    return subprocess.run(
        command, check=False, env=environment, capture_output=True, text=True, timeout=90
    )


def zoneq_json(*arguments):
    result = zoneq(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def service(connection_string, **options):
    """A client that hides no failure by retrying."""
    return QueueServiceClient.from_connection_string(connection_string, retry_total=0, **options)


class Server:
    def __init__(self, folder, command, address=None):
        self.address = address or new_address()
        self.command = command
        self.log = folder / f"{self.address}.log"
        self.process = None

    def start(self):
        with self.log.open("a") as log:
            command = [ZONEQ, *map(str, self.command), "--listen", self.address]
            self.process = subprocess.Popen(command, env=ENVIRONMENT, stdout=log, stderr=log)
        return self

    def wait_until_listening(self):
        def listens():
            assert self.process.poll() is None, self.log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex((self.address, 10010)) == 0

        wait_for(listens)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(30) == 0, self.log.read_text()

    def refusal(self):
        """What a process that should not start said as it exited."""
        assert self.process.wait(30) == 1
        return self.log.read_text()


class Cluster:
    def __init__(self, folder, zones, node_flags=(), secret=None):
        folder.mkdir()
        self.folder = folder
        self.secret = folder / "secret"
        self.secret.write_text(secret.read_text() if secret else zoneq("secret", "new").stdout)
        self.servers = []
        addresses = [new_address() for _ in zones]
        self.join = ",".join(addresses)
        pairs = zip(zones, addresses, strict=True)
        self.nodes = [self.node(zone, *node_flags, address=address) for zone, address in pairs]

    def node(self, zone, *flags, address=None, data=None, secret=None):
        address = address or new_address()
        data = data or self.folder / address
        place = ["--data", data, "--region", "r1", "--zone", zone]
        node = self._server(["node", *place, *flags], address, secret)
        node.data = data
        return node

    def router(self, *flags, secret=None):
        return self._server(["router", *flags], None, secret)

    def _server(self, command, address, secret):
        membership = ["--secret-file", secret or self.secret, "--join", self.join]
        self.servers.append(Server(self.folder, command + membership, address).start())
        return self.servers[-1]

    def flags(self, through=None):
        server = through or next(it for it in self.servers if it.process.poll() is None)
        return ["--endpoint", f"http://{server.address}:10010", "--secret-file", self.secret]

    def admin(self, *arguments, through=None):
        return zoneq_json(*arguments, *self.flags(through))

    def account(self, name="shop", *flags, through=None):
        return self.admin("account", "create", name, *flags, through=through)["connection_string"]

    def status(self):
        return {node["address"]: node for node in self.admin("cluster", "status")["nodes"]}

    def info(self, queue, account="shop", through=None):
        return self.admin("queue", "info", queue, "--account", account, through=through)

    def leader_of(self, queue):
        address = self.info(queue)["leader"]
        return next(node for node in self.nodes if node.address == address)

    def close(self):
        for server in self.servers:
            server.kill()
            print(f"--- {server.address}\n{server.log.read_text()}")
        assert not any("panicked" in server.log.read_text() for server in self.servers)


def via(connection_string, server):
    """The same account, through another node or router."""
    before, after = connection_string.split("http://")
    return f"{before}http://{server.address}:{after.split(':')[1]}"
