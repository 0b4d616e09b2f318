"""Tensors and graphs on one of ggml's back ends. They last as long as the worker."""

from ctypes import c_int, c_int64, c_size_t, c_void_p

import numpy as np

from elbowroom.errors import UserError
from elbowroom.llamacpp.bindings import ContextParameters, backend, function, ggml, llama
from elbowroom.llamacpp.graphs import backend as graphs
from elbowroom.llamacpp.graphs.patterns import Bytes
from elbowroom.llamacpp.log import EngineFault

_P = c_void_p
_CONTEXT_BYTES = 4096  # a few tensors' records, and a graph of them
_GRAPH_NODES = 8

_allocate = function("ggml_backend_alloc_ctx_tensors", _P, _P, _P)
_get = function("ggml_backend_tensor_get", None, _P, _P, c_size_t, c_size_t)
_new_matrix = function("ggml_new_tensor_2d", _P, _P, c_int, c_int64, c_int64)
_add_to = function("ggml_add_inplace", _P, _P, _P, _P)


class NoRoom(UserError):
    pass


class DeviceBackend:
    """Whatever computes: the CPU, a GPU or a remote device."""

    def __init__(self, device: int, threads: int) -> None:
        self._device = device
        self._backend = graphs.start_backend(device, threads)
        if not self._backend:
            raise UserError("The engine could not start it.")

    def can_multiply(self, kind: str, depth: int, columns: int, tokens: int) -> bool:
        weights = Matrix(kind, depth, columns)
        product = graphs.matmul(
            weights.context, weights.tensor, Matrix("F32", depth, tokens).tensor
        )
        return bool(backend.dev_supports_op(self._device, product))

    def place(self, matrix: "Matrix") -> None:
        matrix.buffer = _allocate(matrix.context, self._backend)
        if not matrix.buffer:
            raise NoRoom("It could not allocate the memory that it called free.")

    def compute(self, graph: int) -> None:
        if status := graphs.compute_graph(self._backend, graph):
            raise EngineFault(f"a matmul failed with status {status}")


class Matrix:
    """In a buffer of its own once placed, so that no device's largest buffer is too small."""

    def __init__(self, kind: str, width: int, height: int) -> None:
        self.context = ggml.init(ContextParameters(size=_CONTEXT_BYTES, no_alloc=True))
        self.tensor = _new_matrix(self.context, getattr(llama, f"GGML_TYPE_{kind}"), width, height)
        self.size: int = ggml.nbytes(self.tensor)
        self.buffer: int | None = None

    def graph_adding_matmul(self, activations: "Matrix", total: "Matrix") -> int:
        """total += self x activations. Call it before this matrix is placed."""
        product = graphs.matmul(self.context, self.tensor, activations.tensor)
        graph: int = graphs.new_graph(self.context, _GRAPH_NODES, False)
        graphs.expand_graph(graph, _add_to(self.context, total.tensor, product))
        return graph

    def clear(self) -> None:
        graphs.fill_buffer(self.buffer, 0)

    def write(self, data: Bytes, offset: int = 0) -> None:
        graphs.write_tensor(self.tensor, data.ctypes.data, offset, data.size)

    def read(self, offset: int = 0, size: int | None = None) -> Bytes:
        data = np.empty(self.size if size is None else size, np.uint8)
        _get(self.tensor, data.ctypes.data, offset, data.size)
        return data
