"""Where the kernel for products with quantised weights applies."""

from functools import cache

from elbowroom.llamacpp.bindings import backend, llama
from elbowroom.llamacpp.kernels import abi
from elbowroom.llamacpp.kernels.abi import Format, Level
from elbowroom.llamacpp.kernels.native import Native
from elbowroom.llamacpp.structures import WEIGHTS_USAGE, Tensor

_PLAIN = (b"CPU", b"CUDA_Host", b"ROCm_Host", b"Vulkan_Host")


class MatmulKernel:
    """For one model, whose weights keep their addresses."""

    def __init__(self, level: Level, threads: int) -> None:
        self._native = Native("products", level, threads * abi.THREAD_BYTES)
        self._level, self._for_weights = level, cache(self._choose)

    def parameters(self, node: Tensor) -> bytes | None:
        """None for what the kernel does not do."""
        weights, inputs = node.sources[:2]
        if Tensor.from_address(inputs).type != llama.GGML_TYPE_F32:
            return None
        return self._for_weights(weights, node.shape[1] > 1)

    def _choose(self, address: int, is_batch: bool) -> bytes | None:
        weights = Tensor.from_address(address)
        length, rows, *planes = weights.shape
        if (
            weights.type not in tuple(Format)
            or (weights.type in self._level.batches_only and not is_batch)
            or (rows % self._level.lanes or length > abi.LONGEST_ROW or planes != [1, 1])
            or (weights.view_source or not weights.buffer)
            or backend.buffer_get_usage(weights.buffer) != WEIGHTS_USAGE
        ):
            return None
        kind = backend.buft_name(backend.buffer_get_type(weights.buffer))
        is_repacked = kind == b"CPU_REPACK" and weights.type in abi.REPACKABLE
        is_known = is_repacked or kind in _PLAIN
        return self._native.parameters(is_repacked=is_repacked) if is_known else None
