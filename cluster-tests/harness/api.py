"""The gRPC API, through stubs generated from the proto files."""

import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.rpc import error_details_pb2
from grpc_status import rpc_status
from zoneq.v1 import (
    admin_pb2,
    admin_pb2_grpc,
    messages_pb2,
    messages_pb2_grpc,
    queues_pb2,
    queues_pb2_grpc,
)

from harness.rest import fields_of

SERVICES = [
    (admin_pb2, admin_pb2_grpc.AdminServiceStub),
    (messages_pb2, messages_pb2_grpc.MessageServiceStub),
    (queues_pb2, queues_pb2_grpc.QueueServiceStub),
]


def token_of(connection_string):
    fields = fields_of(connection_string)
    return f"{fields['AccountName']}:{fields['AccountKey']}"


def failure(call, *arguments, **fields):
    """The status code's name, the reason, and any fields that it blames."""
    try:
        call(*arguments, **fields)
    except grpc.RpcError as error:
        info, bad = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
        for detail in getattr(rpc_status.from_call(error), "details", []):
            detail.Unpack(info) or detail.Unpack(bad)
        return (error.code().name, info.reason, *(it.field for it in bad.field_violations))
    raise AssertionError("the call succeeded")


class Api:
    """`api.SendMessages(messages=[...])` makes that call, on `queue` unless another is named."""

    def __init__(self, server, token, queue_name=None):
        self.channel = grpc.insecure_channel(f"{server.address}:10010")
        self.metadata = [("authorization", f"Bearer {token}")] if token else []
        self.queue = queue_name

    def __getattr__(self, method):
        module, stub = next(it for it in SERVICES if hasattr(it[0], f"{method}Request"))
        request_type = getattr(module, f"{method}Request")
        call = getattr(stub(self.channel), method)

        def request(**fields):
            has_queue = "queue" in request_type.DESCRIPTOR.fields_by_name
            return request_type(**({"queue": self.queue} if has_queue else {}) | fields)

        def unary(timeout=40, headers=(), **fields):
            return call(request(**fields), timeout=timeout, metadata=[*self.metadata, *headers])

        def streaming(**first):
            return Stream(lambda it: call(it, timeout=90, metadata=self.metadata), request, first)

        return streaming if method.startswith("Stream") else unary

    def send(self, *bodies, **options):
        return self.SendMessages(messages=[{"body": body, **options} for body in bodies]).ids

    def counts(self):
        info = self.GetQueue()
        return info.ready, info.leased, info.delayed

    def in_background(self, method, **fields):
        return ThreadPoolExecutor(1).submit(getattr(self, method), **fields)


class Stream:
    def __init__(self, start, request, first):
        self.requests, self.request = queue.Queue(), request
        self.responses = start(iter(self.requests.get, None))
        self.write(**first)

    def write(self, **fields):
        self.requests.put(self.request(**fields))

    def close(self):
        self.requests.put(None)

    def read(self, count):
        messages = []
        while len(messages) < count:
            messages += next(self.responses).messages
        return messages
