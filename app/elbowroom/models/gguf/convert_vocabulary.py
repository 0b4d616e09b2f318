"""A Hugging Face tokenizer, as the engine wants it in a GGUF file."""

from pathlib import Path
from typing import Any

import gguf
from pydantic import BaseModel

from elbowroom.errors import BadModel

# The engine holds each way of splitting text under a name, and a wrong name gives wrong tokens
# without any error. Only a splitter that is recognised exactly is converted.
_SMOLLM_SPLITTER = (
    {"type": "Digits", "individual_digits": True},
    {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
)


class _AddedToken(BaseModel):
    id: int
    content: str
    special: bool = False


class _Pieces(BaseModel):
    type: str
    vocab: dict[str, int]


class _Splitter(BaseModel):
    pretokenizers: list[dict[str, Any]] = []


class TokenizerFile(BaseModel):
    """What matters here of `tokenizer.json`."""

    model: _Pieces
    added_tokens: list[_AddedToken] = []
    normalizer: object = None
    pre_tokenizer: _Splitter | None = None

    def is_smollm(self) -> bool:
        steps = self.pre_tokenizer.pretokenizers if self.pre_tokenizer else []
        return (
            self.model.type == "BPE"
            and self.normalizer is None
            and len(steps) == len(_SMOLLM_SPLITTER)
            and all(
                known.items() <= step.items()
                for known, step in zip(_SMOLLM_SPLITTER, steps, strict=True)
            )
        )


def add_vocabulary(
    writer: gguf.GGUFWriter, folder: Path, tokenizer: TokenizerFile, size: int
) -> None:
    """`size` is the number of rows in the embedding, which may be padded beyond the tokens."""
    if not tokenizer.is_smollm():
        raise BadModel(
            f"The tokenizer in {folder} cannot be imported: only SmolLM's kind can.",
            "Look for a GGUF file of this model.",
        )
    known = {index: (text, gguf.TokenType.NORMAL) for text, index in tokenizer.model.vocab.items()}
    known |= {token.id: (token.content, _kind(token)) for token in tokenizer.added_tokens}
    if any(not 0 <= index < size for index in known):
        raise BadModel(f"The tokenizer in {folder} has tokens beyond the model's {size:,}.")
    tokens = [known.get(index, (f"[PAD{index}]", gguf.TokenType.UNUSED)) for index in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
    special.add_special_token.setdefault("bos", False)
    special.add_to_gguf(writer, quiet=True)
    writer.add_add_space_prefix(False)


def _kind(token: _AddedToken) -> gguf.TokenType:
    marked = token.content.startswith("<|") and token.content.endswith("|>")
    return gguf.TokenType.CONTROL if token.special or marked else gguf.TokenType.USER_DEFINED
