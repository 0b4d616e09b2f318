"""Tiny models that say exactly what they are told to, in any family's control tokens."""

import random
import re
from itertools import pairwise

import gguf
import numpy as np

QWEN = {
    "control": ["<|im_start|>", "<|im_end|>", "<|endoftext|>"],
    "plain": ["<think>", "</think>", "<tool_call>", "</tool_call>"],
    "eos": "<|im_end|>",
}
_HARMONY = "start", "end", "message", "channel", "constrain", "call", "return"
HARMONY = {"control": [f"<|{word}|>" for word in _HARMONY], "eos": "<|return|>"}
# A prompt that holds one of these gets the reply of that number; of several, the last. Each has a
# first byte that prompts otherwise lack.
CUES = ["", "~", *(chr(0x140 + 64 * step) for step in range(27) if not 9 <= step <= 12)]

_SIDE = 24  # a token's code is one place in each of two groups of this size
_WIDTH, _HEAD, _BASE, _LARGE = 320, 64, 1e9, 1000.0
_ONE, _WORD_RANK, _CUE_RANK, _CUE, _CUED = 0, 1, 2, 4, 32
_NEWEST, _EARLIER, _BEFORE, _NOW, _NEXT = (64 + 2 * _SIDE * group for group in range(5))


def scripted(path, template, family, *replies, seed=0):
    """Says the first reply, or the second once the prompt holds a "~" (see `CUES`). Returns `path`.

    Each reply ends in an end token. `family` names its "control" tokens, any "plain" added tokens,
    "eos", and maybe "bos", "eot" and more "words". A prompt takes one token for each byte, and a
    reply is split at random, by `seed`.
    """
    kinds = dict.fromkeys((bytes([byte]) for byte in range(256)), gguf.TokenType.NORMAL)
    kinds |= dict.fromkeys(family["control"], gguf.TokenType.CONTROL)
    kinds |= dict.fromkeys(family.get("plain", []), gguf.TokenType.USER_DEFINED)
    added = sorted((token for token in kinds if isinstance(token, str)), key=len, reverse=True)
    kinds |= dict.fromkeys(map(str.encode, family.get("words", [])), gguf.TokenType.NORMAL)
    words, rules, chance = {}, {}, random.Random(seed)
    for number, reply in enumerate(filter(None, replies)):
        attempts = (_rules(_split(reply, added, chance), dict(words)) for _ in range(500))
        own, words = next(filter(None, attempts))
        rules |= {(number, *state): following for state, following in own.items()}
    kinds |= dict.fromkeys(words, gguf.TokenType.NORMAL)
    ids = {token: number for number, token in enumerate(kinds)}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(32768)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_padded(len(rules)))
    writer.add_head_count(_WIDTH // _HEAD)
    writer.add_head_count_kv(_WIDTH // _HEAD)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(_BASE)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([_spelled(token) for token in kinds])
    writer.add_token_types(list(kinds.values()))
    writer.add_token_merges([f"{_spelled(bytes([1]))} {_spelled(bytes([2]))}"])
    writer.add_eos_token_id(ids[family["eos"]])
    writer.add_bos_token_id(ids[family.get("bos", family["eos"])])
    writer.add_add_bos_token("bos" in family)
    if "eot" in family:
        writer.add_eot_token_id(ids[family["eot"]])
    writer.add_chat_template(template)
    for name, tensor in _weights(ids, words, rules).items():
        writer.add_tensor(f"{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _split(reply, added, chance):
    tokens = []
    for part in re.split(f"({'|'.join(map(re.escape, added))})", reply):
        data = b"" if part in added else part.encode()
        tokens += [part] * (part in added)
        while data:
            size = chance.randint(2, 12)
            tokens, data = [*tokens, data[:size]], data[size:]
    return tokens


def _rules(tokens, words):
    """What follows each (newest word, last three tokens), or None if that is ambiguous.

    A word is a token of several bytes, which no prompt holds. The newest has the highest rank.
    """
    rules, newest = {(None,) * 4: tokens[0]}, None
    for at, (token, following) in enumerate(pairwise(tokens)):
        if isinstance(token, bytes) and len(token) > 1:
            words.setdefault(token, len(words) + 1)
            newest = max(token, newest or token, key=words.get)
        if rules.setdefault((newest, *[None, None, *tokens][at : at + 3]), following) != following:
            return None
    if isinstance(tokens[-1], bytes) and len(tokens[-1]) > 1:
        words.setdefault(tokens[-1], len(words) + 1)
    return rules, words


def _weights(ids, words, rules):
    """Heads fetch the two tokens before, the newest word and the cue. Each rule is one unit."""
    used = list(dict.fromkeys(rules.values()))
    assert len(used) <= _SIDE**2, "the replies are too long"
    codes = {token: np.array([at // _SIDE, _SIDE + at % _SIDE]) for at, token in enumerate(used)}
    embed, output = np.zeros((2, len(ids), _WIDTH), np.float32)
    q, k, v, o = np.zeros((4, _WIDTH, _WIDTH), np.float32)
    gate, up, down = np.zeros((3, _padded(len(rules)), _WIDTH), np.float32)
    # One large constant dominates every norm, so that the norms change nothing.
    embed[:, _ONE], one = _LARGE, 1 / _LARGE
    norm = np.full(_WIDTH, _LARGE / np.sqrt(_WIDTH), np.float32)
    for token, code in codes.items():
        embed[ids[token], _NOW + code], output[ids[token], _NEXT + code] = 1, 30
        embed[ids[token], _WORD_RANK] = words.get(token, 0) / 512
    cues = 1 + max(number for number, *_ in rules)
    for number in range(1, cues):
        embed[ids[CUES[number].encode()[:1]], [_CUE + number, _CUE_RANK]] = 1, number / 512
    angles = _BASE ** (-np.arange(_HEAD // 2) / (_HEAD // 2))
    for head, turns in enumerate((angles, 2 * angles)):
        even, odd = (slice(head * _HEAD + at, (head + 1) * _HEAD, 2) for at in (0, 1))
        q[even, _ONE], q[odd, _ONE] = 400 * one * np.cos(turns), -400 * one * np.sin(turns)
        k[even, _ONE] = one
    for head, rank in ((2, _WORD_RANK), (3, _CUE_RANK)):
        slowest = (head + 1) * _HEAD - 2  # which position hardly turns
        q[slowest, _ONE], k[slowest, rank] = 200 * one, 512
    fetched = [(_NOW, target, 2 * _SIDE) for target in (_BEFORE, _EARLIER, _NEWEST)]
    for head, (source, target, count) in enumerate([*fetched, (_CUE, _CUED, cues)]):
        places = np.arange(count)
        v[head * _HEAD + places, source + places] = o[target + places, head * _HEAD + places] = 1
    for row, ((number, *state), following) in enumerate(rules.items()):
        known = [
            (at, token)
            for at, token in zip((_NEWEST, _EARLIER, _BEFORE, _NOW), state, strict=True)
            if token
        ]
        for at, token in known:
            gate[row, at + codes[token]] = 40
        gate[row, _CUED : _CUED + cues] = -40
        gate[row, _CUED + number] = 40 * bool(number)
        gate[row, _ONE] = (20 - 80 * len(known) - 40 * bool(number)) * one
        # A rule that knows more overrules the others.
        up[row, _ONE], down[row, _NEXT + codes[following]] = one / 20, 3 ** len(known)
    block = {"attn_q": q, "attn_k": k, "attn_v": v, "attn_output": o, "attn_norm": norm}
    block |= {"ffn_gate": gate, "ffn_up": up, "ffn_down": down.T.copy(), "ffn_norm": norm}
    tensors = {"token_embd": embed, "output": output, "output_norm": norm}
    return tensors | {f"blk.0.{name}": tensor for name, tensor in block.items()}


def _padded(count):
    return -(-count // 32) * 32


def _spelled(token):
    """As byte-level BPE writes it."""
    if isinstance(token, str):
        return token
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    return "".join(chr(byte if byte in shown else 256 + hidden.index(byte)) for byte in token)
