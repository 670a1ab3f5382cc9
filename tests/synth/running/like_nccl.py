"""gloo with the habits of PyTorch's NCCL backend."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from synth.running.work import IssuedWork, QueuedWork

CPU = torch.device("cpu")


class LikeNccl:
    """All calls run in order on a thread of their own, which stands for NCCL's stream.

    A synchronous call returns no `Work`. Tags are ignored, and a send outside a batch holds up the stream.
    """

    supports_coalescing = True

    def __init__(self, gloo):
        self.gloo, self.stream, self.batch, self.counts = gloo, ThreadPoolExecutor(1), None, Counter()
        self.rank, self.delay = gloo.rank, 0

    @classmethod
    def put_under(cls, group):
        group._library = cls(group._library)
        group._get_backend = group._library._get_backend
        return group._library

    def _get_backend(self, device):
        return self

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            work = self.enqueue([partial(getattr(self.gloo, name), *arguments, **keywords)], arguments[:1])
            if all(getattr(argument, "asyncOp", True) for argument in (*arguments, *keywords.values())):
                return work
            work.wait()
            return None

        return call

    def enqueue(self, calls, outputs=()):
        def run(delay):
            time.sleep(delay)
            for work in [call() for call in calls]:
                work.wait()
            return IssuedWork(outputs[0] if outputs and isinstance(outputs[0], list) else [*outputs], CPU)

        return QueuedWork(self.stream.submit(run, self.delay), [], CPU)

    def _start_coalescing(self, device=None):
        self.batch = []

    def _end_coalescing(self, device=None):
        calls, self.batch = self.batch, None
        return self.enqueue(calls)

    def send(self, tensors, peer, tag):
        return self.message("send", tensors, peer)

    def recv(self, tensors, peer, tag):
        return self.message("recv", tensors, peer)

    def message(self, name, tensors, peer):
        self.counts[name, peer] += 1
        call = partial(getattr(self.gloo, name), tensors, peer, self.counts[name, peer])
        if self.batch is None:
            return self.enqueue([call])
        if peer != self.rank():
            self.batch.append(call)
        return None
