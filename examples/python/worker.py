"""Sends three jobs and works through them, with stubs generated from zoneq's proto files.

With `zoneq dev` running, from the top of the repository:

    pip install grpcio-tools
    python -m grpc_tools.protoc -I proto --python_out=examples/python --pyi_out=examples/python \
        --grpc_python_out=examples/python proto/zoneq/v1/*.proto
    python examples/python/worker.py
"""

import os
from datetime import timedelta

import grpc
from zoneq.v1 import messages_pb2, messages_pb2_grpc, queues_pb2, queues_pb2_grpc

# Azure's public development key, which `zoneq dev` accepts.
KEY = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
CREDENTIAL = (("authorization", f"Bearer devstoreaccount1:{KEY}"),)
QUEUE = "python-example"


def main() -> None:
    endpoint = os.environ.get("ZONEQ_ENDPOINT", "http://127.0.0.1:10010")
    channel = grpc.insecure_channel(endpoint.removeprefix("http://"))
    queues = queues_pb2_grpc.QueueServiceStub(channel)
    messages = messages_pb2_grpc.MessageServiceStub(channel)

    queues.CreateQueue(queues_pb2.CreateQueueRequest(queue=QUEUE), metadata=CREDENTIAL)
    jobs = [messages_pb2.OutgoingMessage(body=job) for job in (b"resize", b"encode", b"publish")]
    send = messages_pb2.SendMessagesRequest(queue=QUEUE, messages=jobs)
    messages.SendMessages(send, metadata=CREDENTIAL)

    receive = messages_pb2.ReceiveMessagesRequest(queue=QUEUE, wait=timedelta(seconds=1))
    while received := messages.ReceiveMessages(receive, metadata=CREDENTIAL).messages:
        print("working on", received[0].body.decode())
        done = messages_pb2.CompleteMessagesRequest(queue=QUEUE, receipts=[received[0].receipt])
        messages.CompleteMessages(done, metadata=CREDENTIAL)


if __name__ == "__main__":
    main()
