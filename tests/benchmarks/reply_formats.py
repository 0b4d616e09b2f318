"""Give a scripted model for each chat template to Elbowroom and to llama-server.

    ./run bench reply_formats TEMPLATES LLAMA_SERVER [NAME_PATTERN]

TEMPLATES is llama.cpp's models/templates. Elbowroom reads a reply rightly only if it does so from
the running model, and again with a token for each byte. Fails if only llama-server reads one.
"""

import json
import re
import subprocess
import sys
import tempfile
import urllib.request
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from elbowroom.chat.messages import Message
from elbowroom.errors import UserError
from elbowroom.runtime import Runtime
from elbowroom.settings import LoadSettings
from tests.benchmarks.reply_cases import as_openai, cases_for
from tests.support.asking import free_port, submit, wait_for
from tests.support.replies import Read, Reader, RuledOut, request_for
from tests.support.scripted import CUES, scripted

CONTEXT = 16384
SKIPPED_CUES = 2  # MiniMax's template holds a "~"


def is_right(read, case):
    def trimmed(each):
        return replace(each, text=each.text.strip(), reasoning=each.reasoning.strip())

    return isinstance(read, Read) and trimmed(read) == trimmed(case.expected)


def ours(runtime, reader, model, case, asked):
    """What the running model gave, unless that is right: then what single bytes give."""
    request = request_for(Message.of("user", asked), **case.fields)
    load = LoadSettings.of({"context": CONTEXT, "threads": 1})
    try:
        read = Read.of(submit(runtime, model, request, load=load).parts)
        return reader.read(case.reply, request) if is_right(read, case) else read
    except (UserError, RuledOut, ValueError) as error:
        return error


@contextmanager
def llama_server(program, model):
    port = free_port()
    options = (
        f"--host 127.0.0.1 --port {port} -c {CONTEXT} -t 1 -np 1 --jinja --no-warmup --fit off"
    )
    command = [program, "-m", model, *options.split(), "--offline", "--cache-ram", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:

        def is_settled():
            with suppress(OSError):
                return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
            return process.poll() is not None

        try:
            wait_for(is_settled, 120)
            yield f"http://127.0.0.1:{port}/v1/chat/completions"
        finally:
            process.kill()


def theirs(address, case, asked):
    body = {"messages": [{"role": "user", "content": asked}], "temperature": 0, "max_tokens": 150}
    if tools := case.fields.get("tools"):
        choice = case.fields.get("tool_choice", "auto")
        body |= {"tools": as_openai(tools), "tool_choice": choice, "parallel_tool_calls": True}
    if schema := case.fields.get("schema"):
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": {"schema": json.loads(schema)},
        }
    try:
        with urllib.request.urlopen(address, json.dumps(body).encode(), timeout=120) as response:
            message = json.load(response)["choices"][0]["message"]
        functions = [call["function"] for call in message.get("tool_calls", ())]
        calls = [(each["name"], json.loads(each["arguments"])) for each in functions]
        return Read(message["content"] or "", message.get("reasoning_content", ""), calls)
    except (OSError, ValueError) as error:
        return error


def models(templates, pattern, folder):
    for path in sorted(Path(templates).glob("*.jinja")):
        source = path.read_text(encoding="utf-8")
        if re.search(pattern, path.stem) and (found := cases_for(path.stem, source)) and found[1]:
            family, cases = found
            replies = [family["eos"]] * SKIPPED_CUES + [case.reply for case in cases]
            model = scripted(Path(folder) / f"{path.stem}.gguf", source, family, *replies)
            questions = [f"Go on. {cue}" for cue in CUES[SKIPPED_CUES:]]
            yield model, source, list(zip(cases, questions, strict=False))
            model.unlink()


def main(templates, program, pattern=""):
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder, Runtime() as runtime:
        for model, source, cases in models(templates, pattern, folder):
            reader = Reader(model, source)
            counts["templates"] += 1
            with llama_server(program, model) as address:
                for case, asked in cases:
                    read = ours(runtime, reader, model, case, asked)
                    we, they = is_right(read, case), is_right(theirs(address, case, asked), case)
                    counts.update({"replies": 1, "Elbowroom": we, "llama-server": they})
                    counts["only llama-server"] += they and not we
                    if not (we and they):
                        who = "llama-server" if we else "Elbowroom" if they else "both"
                        print(
                            f"{model.stem}, {case.name}: missed by {who}",
                            "" if we else repr(read)[:200],
                        )
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    return bool(counts["only llama-server"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if 3 <= len(sys.argv) <= 4 else __doc__)
