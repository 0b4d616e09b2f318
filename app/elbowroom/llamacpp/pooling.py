"""Run several texts through an embedding or reranking model in one batch, and pool each."""

import ctypes
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from elbowroom.buffers import BufferKind
from elbowroom.diagnostics.error_patterns import NOT_NUMBERS
from elbowroom.llamacpp.bindings import llama
from elbowroom.llamacpp.context import Context, all_finite
from elbowroom.llamacpp.log import EngineFault, LoggedBuffer
from elbowroom.planning.footprint import LoadConfig

_MOST_SEQUENCES = 32
_FLOAT_BYTES = 4


class BatchShape(NamedTuple):
    """The largest batch that a context has room for."""

    tokens: int
    sequences: int
    outputs: int


@dataclass(frozen=True)
class Pooling:
    """How a model makes one row of a text's tokens."""

    kind: str  # "mean", "cls", "last" or "rank"
    is_causal: bool

    def batch_tokens(self, config: LoadConfig) -> int:
        """An encoder reads a text in one batch. A decoder keeps earlier slices in its KV cache."""
        tokens = min(config.batch_size, config.context) if self.is_causal else config.context
        # The engine aborts unless the batch that it reserves divides among the sequences.
        return -(-tokens // _MOST_SEQUENCES) * _MOST_SEQUENCES

    def batch_shape(self, config: LoadConfig, is_recurrent: bool) -> BatchShape:
        """Recurrent layers take one sequence at a time anyway, and would keep a state for each."""
        tokens = self.batch_tokens(config)
        return BatchShape(tokens, 1 if is_recurrent else _MOST_SEQUENCES, tokens)

    def configure(self, parameters: Any, shape: BatchShape) -> None:
        parameters.embeddings = parameters.kv_unified = True
        parameters.pooling_type = getattr(llama, f"LLAMA_POOLING_TYPE_{self.kind.upper()}")
        parameters.n_batch = parameters.n_ubatch = parameters.n_outputs_max = shape.tokens
        parameters.n_seq_max = shape.sequences


def with_full_output(buffer: LoggedBuffer, model: int, shape: BatchShape) -> LoggedBuffer:
    """The output buffer starts with each sequence's logits, and grows to each token's embedding."""
    if buffer.kind is not BufferKind.OUTPUT:
        return buffer
    width = llama.llama_model_n_embd_out(model)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    floats = max((width + vocabulary) * shape.sequences, width * shape.outputs)
    return LoggedBuffer(buffer.buffer_type, buffer.kind, floats * _FLOAT_BYTES)


class PooledBatch:
    def __init__(self, context: Context, model: int, pooling: Pooling, shape: BatchShape) -> None:
        self._context = context
        self._width = 1 if pooling.kind == "rank" else llama.llama_model_n_embd_out(model)
        # Asked of the engine, whose word counts over the file's.
        self.can_continue = bool(
            llama.llama_get_memory(context) and llama.llama_get_causal_attn(context)
        )
        self._batch = llama.llama_batch_init(shape.tokens, 0, 1)
        for at in range(shape.tokens):
            self._batch.n_seq_id[at] = self._batch.logits[at] = 1
        self._sequence_of = [self._batch.seq_id[at] for at in range(shape.tokens)]

    def rows(self, texts: Sequence[Sequence[int]], start: int = 0) -> list[bytes] | None:
        """None if it was aborted. From a `start` above 0, it goes on with the last batch's text."""
        if not start:
            self._context.clear()
        tokens, positions = array("i"), array("i")
        for sequence, text in enumerate(texts):
            for ids in self._sequence_of[len(tokens) : len(tokens) + len(text)]:
                ids[0] = sequence
            tokens.extend(text)
            positions.extend(range(start, start + len(text)))
        batch = self._batch
        batch.n_tokens = len(tokens)
        for target, values in ((batch.token, tokens), (batch.pos, positions)):
            ctypes.memmove(target, values.tobytes(), len(values) * values.itemsize)
        return list(map(self._row, range(len(texts)))) if self._context.run(batch) else None

    def _row(self, sequence: int) -> bytes:
        first = llama.llama_get_embeddings_seq(self._context, sequence)
        size = self._width * _FLOAT_BYTES
        if not (first and all_finite(llama.GGML_TYPE_F32, first, size)):
            raise EngineFault(NOT_NUMBERS)
        return ctypes.string_at(first, size)
