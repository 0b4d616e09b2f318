"""Tokenise the texts of an embedding or reranking request, within the context length."""

from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property

from elbowroom.chat.context_limits import most_characters
from elbowroom.chat.embeddings import EmbeddingRequest
from elbowroom.chat.prompt_tokens import PromptTokens
from elbowroom.errors import BadValue
from elbowroom.llamacpp.tokenizer import Tokenizer


class EmbeddingTokens:
    def __init__(self, tokenizer: Tokenizer, rerank_template: str, most: int) -> None:
        self._tokenizer, self._most = tokenizer, most
        self._opening, self._closing = tokenizer.ends()
        before, self._has_template, self._after = rerank_template.partition("{document}")
        # A space belongs to the token of the word that follows it.
        self._before = before.rstrip(" ")
        self._space = before[len(self._before) :]

    def of(self, request: EmbeddingRequest) -> Iterator[Sequence[int]]:
        head, tail = self._around(request)
        for index, item in enumerate(request.inputs):
            if isinstance(item, str):
                room, space = self._most - len(head) - len(tail), self._space * bool(request.query)
                body, count = self._start_of(space + item, room, counts_all=not request.truncate)
                tokens, count = [*head, *body, *tail], len(head) + count + len(tail)
            else:
                tokens, count = self._given(item, request.name_of(index)), len(item)
            if count > self._most and not request.truncate:
                raise request.too_long(index, f"{count:,} tokens", self._most)
            if not tokens:
                raise BadValue(f"{request.name_of(index)} is empty.")
            yield array("i", tokens)

    @cached_property
    def _prompt(self) -> PromptTokens:
        return PromptTokens(self._tokenizer, "")

    def _around(self, request: EmbeddingRequest) -> tuple[list[int], list[int]]:
        """The tokens before and after each text, which truncation never takes."""
        if request.query is None:
            return self._opening, self._closing
        query, count = self._start_of(request.query, self._most, counts_all=True)
        head, tail = [*self._opening, *query, *self._tokenizer.between_pair()], self._closing
        if self._has_template and count < self._most:
            guarded = self._prompt.guarded(request.query)
            head, tail = (
                self._prompt.encode(part.replace("{query}", guarded))
                for part in (self._before, self._after)
            )
            tail = tail[self._tokenizer.adds_bos :]
        if (count := max(count, len(head) + len(tail))) >= self._most:
            raise request.too_long(None, f"{count:,} tokens", self._most)
        return head, tail

    def _start_of(self, text: str, room: int, counts_all: bool) -> tuple[list[int], int]:
        """The tokens that fit, and how many there are. In pieces, so as to take little memory."""
        tokens: list[int] = []
        count, step = 0, most_characters(self._most)
        for at in range(0, len(text), step):
            piece = self._tokenizer.encode(text[at : at + step])
            tokens += piece[: room - len(tokens)]
            count += len(piece)
            if count >= room and not counts_all:
                break
        return tokens, count

    def _given(self, tokens: Sequence[int], name: str) -> list[int]:
        size = self._tokenizer.size
        if (stray := next((token for token in tokens if not 0 <= token < size), None)) is not None:
            raise BadValue(
                f"{name} has the token {stray:,}, and the model's vocabulary has {size:,}.",
                "Send text, or tokens from this model's own tokenizer.",
            )
        closing = self._closing if list(tokens[-1:]) == self._closing else []
        return [*tokens[: min(len(tokens), self._most) - len(closing)], *closing]
