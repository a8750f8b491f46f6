"""SDK producers and consumers that record what they were told, and the check of that record."""

import itertools
import random
import threading
import time
from collections import Counter, defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor

from azure.core.exceptions import AzureError, ResourceNotFoundError

from harness.cluster import service, wait_for

LEASE_SECONDS = 2
PADDING = "." * 4000

Delivery = namedtuple("Delivery", "tag id count asked_at")


class Traffic:
    def __init__(self, connection_string, queues):
        self.connection_string = connection_string
        self.queues = queues
        self.tags = itertools.count()
        self.attempted = {}
        self.acknowledged = set()
        self.deliveries = []
        self.deleted_at = {}
        self.failures = []
        self.stopping = threading.Event()
        for queue in self._clients():
            queue.create_queue()

    def __enter__(self):
        self.pool = ThreadPoolExecutor(6)
        # Producers outnumber consumers, so that a fault always finds messages waiting.
        steps = [self.send] * 5 + [self.consume]
        self.workers = [self.pool.submit(self._repeat, *it) for it in enumerate(steps)]
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for worker in self.workers:
            worker.result()

    def _clients(self):
        client = service(self.connection_string)
        return [client.get_queue_client(name) for name in self.queues]

    def _repeat(self, seed, step):
        queues, choices = self._clients(), random.Random(seed)
        while not self.stopping.is_set():
            try:
                step(choices.choice(queues))
            except AzureError as error:
                self.failures.append(error)
                time.sleep(0.05)

    def send(self, queue):
        tag = next(self.tags)
        self.attempted[tag] = queue.queue_name
        queue.send_message(f"{tag}{PADDING}")
        self.acknowledged.add(tag)

    def send_to_every_queue(self):
        for queue in self._clients():
            self.send(queue)

    def consume(self, queue, limit=4):
        asked_at = time.monotonic()
        options = {"messages_per_page": limit, "visibility_timeout": LEASE_SECONDS}
        for message in list(queue.receive_messages(max_messages=limit, **options)):
            tag = int(message.content.removesuffix(PADDING))
            assert self.attempted[tag] == queue.queue_name
            self.deliveries.append(Delivery(tag, message.id, message.dequeue_count, asked_at))
            try:
                queue.delete_message(message)
                self.deleted_at[tag] = time.monotonic()
            except ResourceNotFoundError as error:
                assert error.error_code == "MessageNotFound"

    def wait_for_progress(self, sends):
        goal, deletes = len(self.acknowledged) + sends, len(self.deleted_at)
        wait_for(lambda: len(self.acknowledged) >= goal and len(self.deleted_at) > deletes, 90)

    def drain(self):
        for queue in self._clients():
            deadline = time.monotonic() + 60
            while queue.get_queue_properties().approximate_message_count:
                assert time.monotonic() < deadline, f"{queue.queue_name} does not empty"
                self.consume(queue, 32)

    def check(self):
        ids = defaultdict(set)
        for delivery in self.deliveries:
            ids[delivery.tag].add(delivery.id)
        lost = self.acknowledged - set(ids)
        copied = [tag for tag, its_ids in ids.items() if len(its_ids) > 1]
        deleted_at = defaultdict(lambda: float("inf"), self.deleted_at)
        returned = [it for it in self.deliveries if it.asked_at > deleted_at[it.tag]]
        leases = Counter((it.id, it.count) for it in self.deliveries)
        leased_twice = [lease for lease, times in leases.items() if times > 1]
        assert (lost, copied, returned, leased_twice) == (set(), [], [], [])
        print(f"{len(self.acknowledged)} sends acknowledged, {len(self.failures)} calls failed")
