"""Allocate a ggml graph on a device, and time passes through it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from elbowroom.errors import UserError
from elbowroom.ipc.protocol import TimeDevice
from elbowroom.llamacpp.bindings import ContextParameters, backend, ggml
from elbowroom.llamacpp.gpus import cpu_device, local_devices
from elbowroom.llamacpp.graphs import backend as graphs
from elbowroom.llamacpp.graphs.self_check import self_check
from elbowroom.llamacpp.graphs.timing import Work
from elbowroom.llamacpp.kernels.graph_patch import kernels_here
from elbowroom.llamacpp.memory.host_buffers import repacking_types
from elbowroom.llamacpp.structures import WEIGHTS_USAGE, Graph
from elbowroom.sizes import MIB

_FILLING = 0x3C  # an ordinary number in every type: nothing denormal or infinite
_MOST_NODES, _CONTEXT_BYTES = 4096, 2 * MIB
_LEAST_PASSES, _LEAST_S, _ENOUGH_S = 3, 0.012, 0.1


class _CannotTime(UserError):
    pass


class GraphTimer:
    def __init__(self, request: TimeDevice) -> None:
        self._device = cpu_device() if request.gpu is None else local_devices()[request.gpu]
        self._backend = graphs.start_backend(self._device, request.threads)
        if not self._backend:
            raise _CannotTime("The device cannot be opened.")
        self._threads = request.threads if request.gpu is None else 0
        self._has_kernels = self._threads and request.kernels and self_check()[0]
        self._plain: int = backend.dev_buffer_type(self._device)
        self._repacking = repacking_types() if self._threads and request.repacks else []

    def close(self) -> None:
        backend.free(self._backend)

    def rate(self, work: Work) -> float:
        """Bytes of weights a second, with them where a load would put them."""
        for weight_type in self._repacking:
            with suppress(_CannotTime), self._graph(work, weight_type) as graph:
                return work.bytes / self._typical_s(graph)
        with self._graph(work, self._plain) as graph:
            return work.bytes / self._typical_s(graph)

    def _typical_s(self, graph: int) -> float:
        self._pass_s(graph)  # it starts threads, or compiles kernels
        seconds: list[float] = []
        while sum(seconds) < (_LEAST_S if len(seconds) >= _LEAST_PASSES else _ENOUGH_S):
            seconds.append(self._pass_s(graph))
        return sorted(seconds)[len(seconds) // 2]

    def _pass_s(self, graph: int) -> float:
        started = time.perf_counter()
        if graphs.compute_graph(self._backend, graph):
            raise _CannotTime("The device failed while it was timed.")
        return time.perf_counter() - started

    @contextmanager
    def _graph(self, work: Work, weight_type: int) -> Iterator[int]:
        with ExitStack() as stack:
            contexts = [ggml.init(ContextParameters(_CONTEXT_BYTES, None, True)) for _ in range(2)]
            graph = graphs.new_graph(contexts[1], _MOST_NODES, False)
            built = work.build(*contexts)
            for step in built.steps:
                graphs.expand_graph(graph, step)
            buffers = []
            for context, kind in zip(contexts, (weight_type, self._plain), strict=True):
                stack.callback(ggml.free, context)
                if not (buffer := graphs.allocate_tensors(context, kind)):
                    raise _CannotTime("There is not the memory to time the device.")
                stack.callback(graphs.free_buffer, buffer)
                buffers.append(buffer)
            graphs.set_usage(buffers[0], WEIGHTS_USAGE)
            whole = Graph.from_address(graph)
            steps = whole.nodes[: whole.count]
            if not all(backend.dev_supports_op(self._device, step) for step in steps):
                raise _CannotTime("The device cannot do this work.")
            graphs.fill_buffer(buffers[0], _FILLING)
            graphs.fill_buffer(buffers[1], 0)
            for tensor, content in built.contents.items():
                graphs.write_tensor(tensor, content, 0, len(content))
            if kernels := self._has_kernels and kernels_here(self._threads):
                kernels.adopt(graph)
            yield graph
