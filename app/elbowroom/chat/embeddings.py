"""A request for embeddings or reranking, the parts that a worker takes it in, and its result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from elbowroom.chat.context_limits import most_characters
from elbowroom.chat.events import Done
from elbowroom.errors import BadModel, BadValue, PromptTooLong
from elbowroom.models.gguf.info import ModelInfo

# What a worker is given at once, so that its plan holds for a request of any size.
PART_TEXTS = 256
PART_CHARACTERS = 2**18


class TextTooLong(PromptTooLong):
    """A text that is longer than an embedding or reranking model can take."""


@dataclass(frozen=True)
class EmbeddingRequest:
    """With a query, the inputs are documents to be scored against it."""

    inputs: Sequence[str | Sequence[int]]  # tokens are used as they are given
    query: str | None = None
    truncate: bool = False
    dimensions: int | None = None  # that the client will keep
    first: int = 0  # the index of the first input, in the request that this is part of

    def check_model(self, info: ModelInfo) -> None:
        wanted = "embedding" if self.query is None else "reranking"
        if info.kind != wanted:
            what = info.kind_in_words or "a file with no tokenizer, pooling or classifier"
            raise BadModel(
                f"{info.path.name} is {what}, so it cannot be used for {wanted}.",
                f"`elbowroom models search` lists a model for {wanted}.",
            )
        if self.dimensions and self.dimensions > info.dimensions:
            raise BadValue(
                f"{self.dimensions:,} dimensions were asked for, and {info.path.name} has "
                f"{info.dimensions:,}."
            )

    def parts(self, context: int) -> Iterator["EmbeddingRequest"]:
        most = max(PART_CHARACTERS, most_characters(context))
        if self.query and len(self.query) > most:
            raise self.too_long(None, f"{len(self.query):,} characters", context)
        inputs: list[str | Sequence[int]] = []
        size = 0
        for index, item in enumerate(self.inputs):
            if len(item) > most and not self.truncate:
                unit = "characters" if isinstance(item, str) else "tokens"
                raise self.too_long(index, f"{len(item):,} {unit}", context)
            if inputs and (len(inputs) == PART_TEXTS or size + len(item) > PART_CHARACTERS):
                yield replace(self, inputs=inputs, first=index - len(inputs))
                inputs, size = [], 0
            inputs.append(item[:most])
            size += len(item)
        if inputs:
            yield replace(self, inputs=inputs, first=len(self.inputs) - len(inputs))

    def name_of(self, index: int) -> str:
        return f"{'Input' if self.query is None else 'Document'} {self.first + index}"

    def too_long(self, index: int | None, size: str, most: int) -> TextTooLong:
        """An `index` of None blames the query, which is never cut."""
        limit = f"and the context length is {most:,} tokens."
        if index is None:
            return TextTooLong(f"The query has {size}, {limit}", "Shorten it.")
        both = "" if self.query is None else " with the query"
        return TextTooLong(
            f"{self.name_of(index)} has {size}{both}, {limit}",
            'Split it, or send "truncate": true to use only its start.',
        )


@dataclass(frozen=True)
class Embedded(Done):
    """For each input in order, 32-bit floats: its vector, not yet normalised, or its one score."""

    rows: tuple[bytes, ...] = field(default=(), repr=False)
