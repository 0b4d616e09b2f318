"""Requests for embeddings and reranking, in OpenAI's, Ollama's and llama-server's shapes."""

import json
from abc import abstractmethod
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag
from pydantic_core import to_json

from elbowroom.chat.embeddings import Embedded, EmbeddingRequest
from elbowroom.server.bodies import Body, Items, Whole, listed
from elbowroom.server.reply_writer import Json

_ROWS_AT_ONCE = 32  # so that a large reply is never whole in memory, and holds no other up


def _as_inputs(value: object) -> object:
    """One text, or one text's tokens, stands for a list of one."""
    is_tokens = isinstance(value, list) and value and isinstance(value[0], int)
    return [value] if is_tokens else listed(value)


def _as_texts(value: object) -> object:
    return [] if value == "" else listed(value)


def _document_text(value: object) -> object:
    return value.get("text") if isinstance(value, dict) else value


_Input = Annotated[
    Annotated[str, Tag("text")] | Annotated[list[int], Field(fail_fast=True), Tag("tokens")],
    Discriminator(lambda value: "tokens" if isinstance(value, list) else "text"),
]


class EmbeddingBody(Body):
    truncate: bool = False

    @abstractmethod
    def request(self) -> EmbeddingRequest: ...

    @abstractmethod
    def reply(self, model: str, done: Embedded) -> Iterator[bytes]:
        """Pieces of one JSON object."""


class _VectorBody(EmbeddingBody):
    dimensions: Annotated[Whole, Field(ge=1)] | None = None

    def _request(self, inputs: Sequence[str | list[int]]) -> EmbeddingRequest:
        return EmbeddingRequest(inputs, truncate=self.truncate, dimensions=self.dimensions)

    def _vectors(self, done: Embedded) -> Iterator[Any]:
        """Cut to `dimensions`, then scaled to a length of 1."""
        import numpy as np

        for row in done.rows:
            vector = np.frombuffer(row, np.float32)[: self.dimensions].astype(float)
            yield (vector / (np.linalg.norm(vector) or 1)).astype("<f4")


class OpenAiEmbeddingBody(_VectorBody):
    input: Annotated[Items[_Input], Field(min_length=1), BeforeValidator(_as_inputs)]
    encoding_format: Literal["float", "base64"] = "float"

    def request(self) -> EmbeddingRequest:
        return self._request(self.input)

    def reply(self, model: str, done: Embedded) -> Iterator[bytes]:
        as_text = self.encoding_format == "base64"
        values = (b64encode(each) if as_text else each.tolist() for each in self._vectors(done))
        data = (
            {"object": "embedding", "index": index, "embedding": value}
            for index, value in enumerate(values)
        )
        return _with_list(_listing(model, done), "data", data)


class OllamaEmbedBody(_VectorBody):
    """With no input, the model is only loaded."""

    input: Annotated[Items[str], BeforeValidator(_as_texts)] = Field(default_factory=list)

    def request(self) -> EmbeddingRequest:
        return self._request(self.input)

    def reply(self, model: str, done: Embedded) -> Iterator[bytes]:
        fields = {
            "model": model,
            "total_duration": round(done.first_token_s * 1e9),
            "prompt_eval_count": done.prompt_tokens,
        }
        return _with_list(fields, "embeddings", (each.tolist() for each in self._vectors(done)))


class OllamaPromptBody(_VectorBody):
    """For /api/embeddings, which takes one text."""

    prompt: str = ""

    def request(self) -> EmbeddingRequest:
        return self._request([self.prompt] if self.prompt else [])

    def reply(self, model: str, done: Embedded) -> Iterator[bytes]:
        yield to_json({"embedding": [x for each in self._vectors(done) for x in each.tolist()]})


class RerankBody(EmbeddingBody):
    query: str = Field(min_length=1)
    documents: Items[Annotated[str, BeforeValidator(_document_text)]] = Field(min_length=1)
    top_n: Annotated[Whole, Field(ge=0)] | None = None
    return_documents: bool = False

    def request(self) -> EmbeddingRequest:
        return EmbeddingRequest(self.documents, self.query, self.truncate)

    def reply(self, model: str, done: Embedded) -> Iterator[bytes]:
        scores = memoryview(b"".join(done.rows)).cast("f")
        best = sorted(range(len(scores)), key=lambda index: -scores[index])[: self.top_n]
        results = (
            {"index": index, "relevance_score": scores[index]}
            | ({"document": {"text": self.documents[index]}} if self.return_documents else {})
            for index in best
        )
        return _with_list(_listing(model, done), "results", results)


def _listing(model: str, done: Embedded) -> Json:
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), done.prompt_tokens)
    return {"object": "list", "model": model, "usage": usage}


def _with_list(fields: Json, name: str, items: Iterable[object]) -> Iterator[bytes]:
    """The list goes through pydantic's encoder, which writes floats many times as fast."""
    yield json.dumps(fields | {name: []}).removesuffix("]}").encode()
    rest, comma = iter(items), b""
    while some := list(islice(rest, _ROWS_AT_ONCE)):
        yield comma + to_json(some)[1:-1]
        comma = b","
    yield b"]}"
