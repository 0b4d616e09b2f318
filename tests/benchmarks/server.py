"""The server against the command line: its rate, and what it adds to the first token."""

import json
import os
import sys
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from elbowroom.chat.events import Generated
from elbowroom.models.library.collection import add_folder
from elbowroom.runtime import Runtime
from tests.benchmarks.display import report
from tests.benchmarks.list_models import fill
from tests.benchmarks.peers import SYSTEM, command_line, timed
from tests.support.asking import ask
from tests.support.real_models import smol
from tests.support.serving import said, serve_command

STORY = "Write a long story about a lighthouse keeper."
LONG = " ".join(f"Ship {number} passed the light at dusk." for number in range(160))
TOKENS = 128
TEXT = {"type": "object", "properties": {"story": {"type": "string", "minLength": 2000}}}


def streamed(connection, text, most, **fields):
    messages = [{"role": "system", "content": SYSTEM}, *said(text)]
    body = {"messages": messages, "temperature": 0, "max_tokens": most, "stream": True}
    body |= {"stream_options": {"include_usage": True}, **fields}

    def events():
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        response = connection.getresponse()
        for chunk in (json.loads(line[6:]) for line in response if line[:7] == b"data: {"):
            if chunk["usage"]:
                response.read()
                yield chunk["usage"]["completion_tokens"]
            yield chunk["choices"][0]["delta"].get("content")

    return timed(time.perf_counter(), events())


def first_token_s(runtime, model, text):
    """As the command line gets it, once the model is loaded."""
    times = [time.perf_counter()]

    def note(event):
        if isinstance(event, Generated) and event.text:
            times.append(time.perf_counter())

    ask(runtime, model, text, on_event=note, system=SYSTEM, max_tokens=2)
    return times[1] - times[0]


def compare_rates(connection, model, rounds):
    pairs = [
        (command_line(model, STORY, 0, TOKENS), streamed(connection, STORY, TOKENS))
        for _ in range(rounds)
    ]
    own, served = (
        median(result.rate for result in results) for results in zip(*pairs, strict=True)
    )
    report("Tokens a second: command line, server", f"{own:.1f}, {served:.1f}")
    report("  the server's difference", f"{served / own - 1:+.1%}", "within 5%")
    scored = streamed(connection, STORY, TOKENS, logprobs=True, top_logprobs=20)
    report("Tokens a second with 20 logprobs each", f"{scored.rate:.1f}")
    wanted = {"type": "json_object", "schema": TEXT | {"required": ["story"]}}
    held = [streamed(connection, STORY, TOKENS, response_format=wanted) for _ in range(2)]
    report("Tokens a second under a schema", f"{held[1].rate:.1f}")
    waits = ", ".join(f"{result.first_s * 1000:.0f} ms" for result in held)
    report("First token under a schema: the first time, later", waits)


def compare_first_tokens(connection, model, rounds):
    """With the prompt cached, so that the model's own time hides little."""
    with Runtime() as runtime:
        for label, text in (("short", STORY), ("1,600-token", LONG)):
            _, *pairs = [
                (first_token_s(runtime, model, text), streamed(connection, text, 2).first_s)
                for _ in range(rounds + 1)
            ]
            own, served = (median(times) * 1000 for times in zip(*pairs, strict=True))
            report(f"First token, {label} prompt: runtime, server", f"{own:.1f}, {served:.1f} ms")
            report("  the server adds", f"{served - own:.1f} ms", "under 10 ms")


def time_listing(served, model, folder):
    fill(folder, 200, model)
    add_folder(folder)
    for when, target in (("the first time", "under 3,000 ms"), ("later", "under 100 ms")):
        started = time.perf_counter()
        count = len(served.send("GET", "/models").json()["data"])
        report(
            f"Listing {count} models, {when}",
            f"{(time.perf_counter() - started) * 1000:.0f} ms",
            target,
        )


def main(rounds=5):
    model = smol("360M", "Q4_0")
    with tempfile.TemporaryDirectory() as home:
        os.environ["ELBOWROOM_HOME"] = home
        with (
            serve_command(model) as (served, _),
            closing(HTTPConnection(urlsplit(served.url).netloc)) as connection,
        ):
            compare_rates(connection, model, rounds)
            compare_first_tokens(connection, model, rounds * 8)
            time_listing(served, model, Path(home, "elsewhere"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
