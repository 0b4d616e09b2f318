"""Carry one job's outcome to its client, and stop the job if the client leaves."""

import asyncio
import json
from collections.abc import Iterable
from contextlib import suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from elbowroom.chat.events import Done, Generated, Prompted
from elbowroom.chat.request import GenerationRequest
from elbowroom.server.errors import ApiError
from elbowroom.server.model_registry import ServedModel
from elbowroom.server.openai.responses import CompletionShape, Json, error_response, json_response
from elbowroom.server.request_queue import Job, Outcome, RequestQueue
from elbowroom.settings import LoadSettings

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
]


class ReplyResponse(Response):
    """Nothing is sent until the prompt is known to fit, so that an error has its own status."""

    def __init__(
        self,
        queue: RequestQueue,
        asked: tuple[ServedModel, LoadSettings, GenerationRequest],
        shape: CompletionShape,
        streams: bool,
    ) -> None:
        super().__init__()
        self._queue, self._asked, self._shape, self._streams = queue, asked, shape, streams
        self._inbox = asyncio.Queue[Outcome | None]()  # None: the client has left

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop, inbox = asyncio.get_running_loop(), self._inbox

        def deliver(outcome: Outcome) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(inbox.put_nowait, outcome)

        job = Job(*self._asked, deliver)
        self._queue.add(job)
        watch = asyncio.create_task(self._watch(receive))
        try:
            first = await inbox.get()
            if isinstance(first, Prompted) and self._streams:
                await self._stream(send)
            elif response := await self._whole(first):
                await response(scope, receive, send)
        finally:
            watch.cancel()
            self._queue.withdraw(job)

    async def _watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._inbox.put_nowait(None)

    async def _whole(self, outcome: Outcome | None) -> Response | None:
        texts, thoughts = [], []
        while isinstance(outcome, Prompted | Generated):
            if isinstance(outcome, Generated):
                texts.append(outcome.text)
                thoughts.append(outcome.reasoning)
            outcome = await self._inbox.get()
        if isinstance(outcome, Done):
            return json_response(self._shape.whole("".join(texts), "".join(thoughts), outcome))
        return error_response(outcome) if outcome else None

    async def _stream(self, send: Send) -> None:
        async def write(chunks: Iterable[Json], end: str | None = None) -> None:
            events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + (end or "")
            body = {"body": events.encode(), "more_body": end is None}
            await send({"type": "http.response.body", **body})

        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await write(self._shape.opening())
        while isinstance(outcome := await self._inbox.get(), Generated):
            await write(self._shape.more(outcome.text, outcome.reasoning))
        if isinstance(outcome, Done):
            await write(self._shape.closing(outcome), "data: [DONE]\n\n")
        elif isinstance(outcome, ApiError):
            await write([outcome.body()], "")
