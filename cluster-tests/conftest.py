import itertools
import os
import signal
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from harness.cluster import ENVIRONMENT, ROOT, Cluster, new_address, service, zoneq_json

numbers = itertools.count()


@pytest.fixture(scope="session")
def dev(tmp_path_factory):
    """What `make run` starts, on an address of its own."""
    address, folder = new_address(), tmp_path_factory.mktemp("dev")
    command = ["make", "--silent", "run", f"ARGS=--listen {address} --data {folder}/data"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            command,
            cwd=ROOT,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        ) as make,
    ):
        try:
            connection_string = make.stdout.readline().strip()
            assert "AccountName=devstoreaccount1" in connection_string, (folder / "log").read_text()
            flags = ["--endpoint", f"http://{address}:10010"]
            yield SimpleNamespace(connection_string=connection_string, flags=flags)
        finally:
            os.killpg(make.pid, signal.SIGINT)
    assert "panicked" not in (folder / "log").read_text()


@pytest.fixture
def account(dev):
    """The connection string of an empty account."""
    created = zoneq_json("account", "create", f"account{next(numbers)}", *dev.flags)
    return created["connection_string"]


@pytest.fixture
def queue(dev):
    return service(dev.connection_string).create_queue(f"queue-{next(numbers)}")


@pytest.fixture
def start_cluster(tmp_path):
    with ExitStack() as cleanup:

        def start(zones="abc", init=True, **options):
            cluster = Cluster(tmp_path / f"cluster{next(numbers)}", zones, **options)
            cleanup.callback(cluster.close)
            if init:
                cluster.admin("cluster", "init")
            return cluster

        yield start
