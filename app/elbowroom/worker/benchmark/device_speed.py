"""Time a device with the engine's own operations, as a reply's tokens use them."""

import time
from bisect import insort
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import c_int, c_void_p

from elbowroom.devices.machine import Speed
from elbowroom.devices.numa_nodes import read_nodes
from elbowroom.devices.pressure import CRITICAL_BYTES
from elbowroom.devices.system import Usage
from elbowroom.errors import UserError
from elbowroom.ipc import process
from elbowroom.ipc.protocol import TimeDevice
from elbowroom.llamacpp.bindings import ContextParameters, backend, function, ggml
from elbowroom.llamacpp.gpus import local_devices
from elbowroom.llamacpp.graphs.backend import (
    compute_graph,
    expand_graph,
    fill_buffer,
    new_graph,
    start_backend,
    write_tensor,
)
from elbowroom.llamacpp.graphs.timing import LAYER_TYPE, Work, layers, products
from elbowroom.llamacpp.kernels.graph_patch import kernels_here
from elbowroom.llamacpp.memory.host_buffers import huge_pages, repacking_types
from elbowroom.llamacpp.structures import CPU_DEVICE, WEIGHTS_USAGE
from elbowroom.sizes import MIB
from elbowroom.worker.memory.numa import NumaPlacer

_P = c_void_p
_allocate = function("ggml_backend_alloc_ctx_tensors_from_buft", _P, _P, _P)
_free = function("ggml_backend_buffer_free", None, _P)
_mark = function("ggml_backend_buffer_set_usage", None, _P, c_int)
_node = function("ggml_graph_node", _P, _P, c_int)
_node_count = function("ggml_graph_n_nodes", c_int, _P)

_FILLING = 0x3C  # an ordinary number in every type: nothing denormal or infinite
_MOST_NODES, _CONTEXT_BYTES = 4096, 2 * MIB
_SPARE_BYTES = 32 * MIB
_GPU_REPEATS = 4  # so that starting a pass is a small part of it
_PILOT_BYTES, _GPU_PASS_S = 8 * MIB, 0.05
_LEAST_PASSES, _LEAST_S, _ENOUGH_S = 3, 0.012, 0.1
_MOST_ROUNDS, _AGREEMENT = 5, 0.85
_DISTURBING_SHARE = 0.15


class _CannotTime(UserError):
    pass


def time_device(request: TimeDevice) -> Speed:
    placer, before = NumaPlacer(request.placement), Usage.now()
    with ExitStack() as stack:
        stack.callback(process.trim)
        stack.enter_context(placer.placing())
        timer = stack.enter_context(_timer(request))
        if request.gpu is None:
            _check_room(request)
        if request.huge_pages:
            stack.enter_context(huge_pages())
        size, repeats = (request.bytes, 1) if request.gpu is None else _gpu_work(timer, request)
        types, model = sorted({*request.types, LAYER_TYPE}), layers(size)
        works = [model, *(products(name, size, repeats) for name in types)]
        (whole, *by_type), is_steady = _agreed_rates(timer, works)
    rates, whole_s = dict(zip(types, by_type, strict=True)), model.bytes / whole
    # Small steps, threads that meet or kernels that launch, and reading that starts over.
    layer_s = max(whole_s - model.bytes / rates[LAYER_TYPE], whole_s / 100) / model.layers
    if placer.refusal:
        raise _CannotTime(f"The system forbids placing memory: {placer.refusal}.")
    is_disturbed = not is_steady or Usage.now().others_share(before) > _DISTURBING_SHARE
    return Speed(max(rates.values()), layer_s, rates, is_disturbed)


def _agreed_rates(timer: "_Timer", works: list[Work]) -> tuple[list[float], bool]:
    """Each until its two best timings agree, since one moment can mislead. Also if they all did."""
    found: list[list[float]] = [[] for _ in works]
    unsure = list(zip(works, found, strict=True))
    for _ in range(_MOST_ROUNDS):
        for work, rates in unsure:
            insort(rates, timer.rate(work))
        unsure = [(work, r) for work, r in unsure if len(r) < 2 or r[-2] < _AGREEMENT * r[-1]]
    return [rates[-2] for rates in found], not unsure


def _gpu_work(timer: "_Timer", request: TimeDevice) -> tuple[int, int]:
    """The size and the repeats. GPUs differ in speed by thousands of times."""
    pilot = products(LAYER_TYPE, min(request.bytes, _PILOT_BYTES), 1)
    most = round(_GPU_PASS_S * timer.rate(pilot))
    size = min(request.bytes, max(MIB, most))
    return size, min(_GPU_REPEATS, max(1, most // size))


def _check_room(request: TimeDevice) -> None:
    """Read afresh: the machine that a plan holds counts a loaded model's memory as free."""
    free = process.free_bytes() - CRITICAL_BYTES
    for room in request.placement.budgets[:1]:
        free = min(free, sum(node.free_bytes for node in read_nodes() if node.number in room.nodes))
    if free < request.bytes + _SPARE_BYTES:
        raise _CannotTime("There is not the memory to time the processor.")


class _Timer:
    def __init__(self, device: int, runner: int, request: TimeDevice) -> None:
        self._device, self._runner = device, runner
        self._threads = request.threads if request.gpu is None else 0
        self._plain: int = backend.dev_buffer_type(device)
        self._repacking = repacking_types() if self._threads and request.repacks else []

    def rate(self, work: Work) -> float:
        """With the weights where a load would put them."""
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
        if compute_graph(self._runner, graph):
            raise _CannotTime("The device failed while it was timed.")
        return time.perf_counter() - started

    @contextmanager
    def _graph(self, work: Work, weight_type: int) -> Iterator[int]:
        with ExitStack() as stack:
            contexts = [ggml.init(ContextParameters(_CONTEXT_BYTES, None, True)) for _ in range(2)]
            graph = new_graph(contexts[1], _MOST_NODES, False)
            built = work.build(*contexts)
            for step in built.steps:
                expand_graph(graph, step)
            buffers = []
            for context, kind in zip(contexts, (weight_type, self._plain), strict=True):
                stack.callback(ggml.free, context)
                if not (buffer := _allocate(context, kind)):
                    raise _CannotTime("There is not the memory to time the device.")
                stack.callback(_free, buffer)
                buffers.append(buffer)
            _mark(buffers[0], WEIGHTS_USAGE)
            steps = (_node(graph, index) for index in range(_node_count(graph)))
            if not all(backend.dev_supports_op(self._device, step) for step in steps):
                raise _CannotTime("The device cannot do this work.")
            fill_buffer(buffers[0], _FILLING)
            fill_buffer(buffers[1], 0)
            for tensor, content in built.contents.items():
                write_tensor(tensor, content, 0, len(content))
            if kernels := self._threads and kernels_here(self._threads):
                kernels.adopt(graph)
            yield graph


@contextmanager
def _timer(request: TimeDevice) -> Iterator[_Timer]:
    gpu = request.gpu
    device = backend.dev_by_type(CPU_DEVICE) if gpu is None else local_devices()[gpu]
    if not (runner := start_backend(device, request.threads)):
        raise _CannotTime("The device cannot be opened.")
    try:
        yield _Timer(device, runner, request)
    finally:
        backend.free(runner)
