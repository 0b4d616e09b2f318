"""Have a bundle answer a question, so that a broken engine or kernel cannot ship.

The model is made by hand, and says the letters that it has not yet seen. That takes attention over
the whole chat and products with quantised weights, in batches and for single tokens.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory

import gguf
import numpy as np
from steps import SetupError, step

from elbowroom.ipc.protocol import KERNELS_NOTE

_QUESTION, _ANSWER = "elbowroom", "acdfghijknpqstuvxyz"
_WIDTH, _WORDS = 64, 272
_END, _FIRST_BYTE = 2, 3  # tokens
# Places in a token's vector. Before these, each letter has one for being this token.
_NO_LETTER, _ALWAYS, _FIRST_SEEN = 30, 31, 32


def require_answer(command: Sequence[str | Path], work: Path) -> None:
    log = work / "trial.log"
    with TemporaryDirectory(dir=work) as home:
        _write_model(model := Path(home, "letters.gguf"))
        chat = ["chat", str(model), _QUESTION, "--temperature", "0", "--gpu-layers", "0"]
        step("Asking the bundle a question", [*command, *chat], log, {"ELBOWROOM_HOME": home})
    said = log.read_text("utf-8")
    # Kernels that are missing or wrong give way to the engine's, which leaves only a note.
    if KERNELS_NOTE in said:
        raise SetupError(f"The bundle lacks a kernel, or one computes wrongly: see {log}.")
    if _ANSWER not in said.split():
        raise SetupError(f"The bundle computes wrongly: {log} should have the reply {_ANSWER}.")


def require_mcp(command: Sequence[str | Path], work: Path) -> None:
    """With no message to answer, `chat` only starts the server and lists its tools."""
    server = {"command": sys.executable, "args": ["-m", "mcp_server_time"]}
    with TemporaryDirectory(dir=work) as home:
        _write_model(model := Path(home, "letters.gguf"))
        (file := Path(home, "mcp.json")).write_text(json.dumps({"mcpServers": {"time": server}}))
        chat = [*command, "chat", model, "--mcp", file, "--gpu-layers", "0"]
        step("Trying an MCP server", chat, work / "mcp.log", {"ELBOWROOM_HOME": home})


def _write_model(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(256)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    words = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_token_list([*words, *(f"<{n}>" for n in range(len(words), _WORDS))])
    kinds = [gguf.TokenType.CONTROL] * _FIRST_BYTE + [gguf.TokenType.BYTE] * 256
    writer.add_token_types([*kinds, *[gguf.TokenType.UNUSED] * (_WORDS - len(words))])
    writer.add_chat_template("{{ messages[-1].content }}")
    for name in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(_WIDTH, "f4"))
    for name, values in _matrices().items():
        kind = gguf.GGMLQuantizationType["Q4_0" if name.startswith("blk") else "Q8_0"]
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _matrices() -> dict[str, np.ndarray]:
    embedding, output = np.zeros((2, _WORDS, _WIDTH))
    embedding[:, [_NO_LETTER, _ALWAYS]] = output[_END, _ALWAYS] = 1
    for place, letter in enumerate(ascii_lowercase):
        token = _FIRST_BYTE + ord(letter)
        embedding[token, [place, _NO_LETTER]] = 1, 0
        output[token, [_ALWAYS, _FIRST_SEEN + place]] = len(ascii_lowercase) + 1 - place, -1000
    # With no queries or keys, attention takes the mean of all tokens so far.
    unused = ("attn_q", "attn_k", "ffn_gate", "ffn_up", "ffn_down")
    return {
        "token_embd": embedding,
        "output": output,
        "blk.0.attn_v": np.eye(_WIDTH),
        "blk.0.attn_output": np.eye(_WIDTH, k=-_FIRST_SEEN),
        **{f"blk.0.{name}": np.zeros((_WIDTH, _WIDTH)) for name in unused},
    }
