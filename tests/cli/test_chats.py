import json
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from elbowroom.chat.attachments import Attachment
from elbowroom.chat.export import as_markdown
from elbowroom.chat.history import History
from elbowroom.settings import ChatSettings
from tests.support.chats import exchange

ODD = "[bold]Café[/bold] <b> *x*"


@pytest.fixture
def chats(home, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2] / "app"))

    def run(*arguments, status=0):
        command = [sys.executable, "-m", "elbowroom", "chats", *arguments]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
        assert (result.returncode, "Traceback" in result.stderr) == (status, False), result.stderr
        return result.stdout or result.stderr

    return run


def test_list_prints_one_name_a_line_newest_first(chats):
    assert chats("list") == ""
    with History() as history:
        for name in ("old", ODD, "new", "old"):
            exchange(history, name, "Q", "A")
    assert chats("list") == f"old\nnew\n{ODD}\n"
    assert "no chat called 'nope'" in chats("export", "nope", status=1)


def test_markdown_keeps_each_message_apart_and_names_as_text(chats):
    with History() as history:
        files, pirate = [Attachment("a_b.md", "```\n# Inside\n```")], ChatSettings(system="Pirate")
        cut = {"finish": "length", "reasoning": "Hm"}
        exchange(history, ODD, "One", "```py\nx = 1", "<img src=x>", pirate, files, **cut)
        exchange(history, ODD, "Two", "Dos")
    text = chats("export", ODD)
    tokens = MarkdownIt().parse(text)
    after = (tokens[n + 1] for n, token in enumerate(tokens) if token.type == "heading_open")
    headings = ["".join(t.content for t in line.children if t.type == "text") for line in after]
    assert headings == [ODD, "System prompt", "You", "<img src=x>", "You", "Model"]
    assert all(part in text for part in ("Pirate", "a_b.md", "> Hm", "x = 1", "length limit"))


def test_json_has_a_version_and_every_branch(chats):
    with History() as history:
        history.edit_reply(exchange(history, "a", "Q", "A").reply, "B")
    content = json.loads(chats("export", "A", "--json"))
    request, first, second = content["messages"]
    assert (content["version"], content["name"], content["leaf"]) == (1, "a", second["id"])
    assert first["parent"] == second["parent"] == request["id"]
    assert (first["text"], first["tokens_per_s"], second["ending"]) == ("A", 41.0, "edited")


@pytest.mark.parametrize(
    "reply",
    [
        "  ```py\nx = 1\n```",
        " ~~~~\n~~~\ncut",
        "1. Run:\n   ```\n   ls",
        "- ```\n  ls\n  ```",
        "```\r\nls\r\n```\r\n",
        "```\nls\n  ```",
        "Use ```x``` here",
    ],
)
def test_no_code_block_swallows_the_messages_after_it(reply):
    with History() as history:
        exchange(history, "a", "One", reply)
        exchange(history, "a", "Two", "Dos")
        text = as_markdown(history, history.named("a"))
    assert reply.rstrip() in text
    assert MarkdownIt().render(text).endswith("<h2>Model</h2>\n<p>Dos</p>\n")


@pytest.mark.parametrize(
    "reply",
    [
        "<script>alert(1)</script>",
        "A List<String> and ![a](http://host.invalid/a.png)",
        "> - <img src=x>\n\n<div\n  onclick=x>",
        "`a` <b> ``c`` \\\\<i> ` <u>",
        "![a][b]\n\n[b]: http://host.invalid/a.png",
    ],
)
def test_html_and_images_stay_text_in_a_viewer(chats, reply):
    code = "`List<String>`\n\n```html\n<b>![a](b)</b>\n```"
    with History() as history:
        exchange(history, "a", reply, f"{reply}\n\n{code}", reasoning=reply)
    text = chats("export", "a")
    tokens = MarkdownIt().parse(text)
    kinds = {part.type for token in tokens for part in (token, *(token.children or ()))}
    assert not kinds & {"html_block", "html_inline", "image"}
    assert code in text
