"""What zoneq costs when it has nothing to do, and what the disk can do."""

import json
import mmap
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

from servers import ENVIRONMENT, NODES, ROUTER, ZONEQ, zoneq

IDLE_SECONDS = 10


def idle_percent() -> float:
    """The busiest node's share of a core, with 1,000 queues over 256 partitions."""
    with zoneq() as cluster:
        key = cluster.admin("account create idle --partitions 256")["keys"][0]

        def create(number: int) -> None:
            connection = HTTPConnection(NODES[0], 10010)
            body = json.dumps({"queue": f"queue-{number}"})
            path = "/zoneq.v1.QueueService/CreateQueue"
            connection.request("POST", path, body, {"Authorization": f"Bearer idle:{key}"})
            if (status := connection.getresponse().status) != 200:
                raise RuntimeError(f"creating a queue failed with status {status}")
            connection.close()

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(create, range(1000)))
        time.sleep(4)
        before = cluster.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        used = (
            later - earlier for earlier, later in zip(before, cluster.cpu_seconds(), strict=True)
        )
        return 100 * max(used) / IDLE_SECONDS


def dev_start_seconds() -> float:
    """From starting `zoneq dev` in an empty directory until it prints its connection string."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        command = [str(ZONEQ), "dev", "--data", folder, "--listen", ROUTER]
        with subprocess.Popen(
            command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as dev:
            line = dev.stdout and dev.stdout.readline()
            seconds = time.monotonic() - started
            dev.terminate()
    if not line:
        raise RuntimeError("zoneq dev did not start")
    return seconds


def disk_mib_per_second() -> float:
    """Writes 2 GiB of random bytes to a new file, directly, and syncs after each 4 MiB."""
    block = mmap.mmap(-1, 4 << 20)
    block.write(os.urandom(len(block)))
    with tempfile.NamedTemporaryFile() as named:
        file = os.open(named.name, os.O_WRONLY | os.O_DIRECT)
        started = time.monotonic()
        for _ in range(512):
            os.write(file, block)
            os.fdatasync(file)
        seconds = time.monotonic() - started
        os.close(file)
    return 2048 / seconds
