"""Messages reach the model as they were written, whatever their encoding."""

import json
import os
import subprocess
import sys

import pytest

from elbowroom.chat.history import History
from tests.support.asking import COMMAND, elbowroom, environment

LINES = ["Où est la bibliothèque, s'il vous plaît ?", "Ça coûte 5 €", "ok"]


def chat(model, *prompt, stdin=subprocess.PIPE):
    command = [*COMMAND, "chat", model, *prompt, "--max-tokens=1", "--conversation=c", "--json"]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=stdin, stdout=pipe, stderr=pipe, env=environment())


def said():
    with History() as history:
        return [m.text for m in history.thread(history.named("c").leaf) if m.role == "user"]


def wait_for_reply(process):
    while json.loads(process.stdout.readline())["event"] != "done":
        pass


@pytest.mark.parametrize(
    ("codec", "shown"),
    [("utf-8", ""), ("utf-16", "UTF-16"), ("utf-16-be", "UTF-16-BE"), ("cp1252", "Windows-1252")],
)
@pytest.mark.parametrize("prompt", [["-"], []], ids=["whole", "lines"])
def test_piped_text_is_decoded_and_its_encoding_named(tiny_model, prompt, codec, shown):
    _, errors = chat(tiny_model, *prompt).communicate("\r\n".join(LINES).encode(codec))
    assert said() == (["\n".join(LINES)] if prompt else LINES)
    notes = [line for line in errors.decode().splitlines() if "read as" in line]
    assert notes == ([f"Standard input was read as {shown}."] if shown else [])


@pytest.mark.parametrize(("mark", "codec"), [("\ufeff", "utf-16-le"), ("", "cp1252")])
def test_each_piped_line_is_answered_before_the_next_arrives(tiny_model, mark, codec):
    with chat(tiny_model) as process:
        for line in [mark + "Hi", *LINES]:
            process.stdin.write(f"{line}\r\n".encode(codec))
            process.stdin.flush()
            wait_for_reply(process)
        process.communicate()
    assert said() == ["Hi", *LINES]


def test_piped_binary_is_refused_and_not_saved(tiny_model):
    process = chat(tiny_model, "-")
    assert b"Standard input is binary" in process.communicate(b"\x89PNG\r\n\x1a\n\0\0\0\r")[1]
    assert (process.returncode, elbowroom("chats", "list").stdout) == (1, "")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a terminal, and bytes as arguments")
def test_a_terminal_or_an_argument_may_be_in_a_code_page(tiny_model):
    chat(tiny_model, LINES[0].encode("cp1252")).communicate()
    keyboard, terminal = os.openpty()
    with chat(tiny_model, stdin=terminal) as process:
        os.write(keyboard, f"{LINES[0]}\n".encode("cp1252") + f"{LINES[1]}\n\x04".encode())
        assert b"That line was read as Windows-1252." in process.communicate()[1]
    os.close(keyboard)
    os.close(terminal)
    assert said() == [LINES[0], LINES[0], LINES[1]]
