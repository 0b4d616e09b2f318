"""Turn a Llama-architecture safetensors folder into an F16 GGUF file, one tensor at a time."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from elbowroom.errors import BadModel, UserError, os_errors
from elbowroom.progress import OnProgress, Progress

_STORED_TYPES = {name: gguf.GGMLQuantizationType[name] for name in ("BF16", "F16", "F32")}
_Shape = TypeVar("_Shape", bound=BaseModel)
# The engine holds each way of splitting text under a name, and a wrong name gives wrong tokens
# without any error. Only a splitter that is recognised exactly is converted.
_SMOLLM = (
    {"type": "Digits", "individual_digits": True},
    {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
)


class _Config(BaseModel):
    """`config.json`. A field with one allowed value marks a variant that is not converted."""

    architectures: tuple[Literal["LlamaForCausalLM"]]
    hidden_act: Literal["silu"] = "silu"
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    rope_interleaved: Literal[False] = False
    rope_scaling: None = None
    rope_parameters: None = None
    quantization_config: None = None

    vocab_size: PositiveInt
    max_position_embeddings: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    rms_norm_eps: PositiveFloat = 1e-6
    rope_theta: PositiveFloat = 10_000
    tie_word_embeddings: bool = False

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads


@dataclass(frozen=True)
class _Weight:
    source_name: str
    name: str
    shape: tuple[int, ...]
    rotary: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        """The engine takes the one-dimensional norms as F32 only."""
        return np.dtype(np.float16 if len(self.shape) > 1 else np.float32)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def write_gguf(folder: Path, target: Path, on_progress: OnProgress) -> None:
    """The model is named after its folder. A failure leaves no part of `target` behind."""
    config = _read_json(folder / "config.json", _Config)
    weights = _match(folder, config)
    writer = gguf.GGUFWriter(target, "llama")
    _describe(writer, folder, config, sum(math.prod(weight.shape) for weight in weights))
    tokenizer = _read_json(folder / "tokenizer.json", _TokenizerFile)
    with _reading(folder):
        _add_vocabulary(writer, folder, tokenizer, config.vocab_size)
    for weight in weights:
        writer.add_tensor_info(weight.name, weight.shape, weight.dtype, weight.size)

    done, total = 0, sum(weight.size for weight in weights)
    with _saving(target), closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for weight, stored in weights.items():
            writer.write_tensor_data(_values(weight, stored, config.head_size))
            done += weight.size
            on_progress(Progress("Converting the model", done, total))


def _expected(config: _Config) -> Iterator[_Weight]:
    width, inner, words = config.hidden_size, config.intermediate_size, config.vocab_size
    queries = config.num_attention_heads * config.head_size
    keys = config.kv_heads * config.head_size
    yield _Weight("model.embed_tokens.weight", "token_embd.weight", (words, width))
    for layer in range(config.num_hidden_layers):
        for source, name, shape in (
            ("input_layernorm", "attn_norm", (width,)),
            ("self_attn.q_proj", "attn_q", (queries, width)),
            ("self_attn.k_proj", "attn_k", (keys, width)),
            ("self_attn.v_proj", "attn_v", (keys, width)),
            ("self_attn.o_proj", "attn_output", (width, queries)),
            ("post_attention_layernorm", "ffn_norm", (width,)),
            ("mlp.gate_proj", "ffn_gate", (inner, width)),
            ("mlp.up_proj", "ffn_up", (inner, width)),
            ("mlp.down_proj", "ffn_down", (width, inner)),
        ):
            yield _Weight(
                f"model.layers.{layer}.{source}.weight",
                f"blk.{layer}.{name}.weight",
                shape,
                rotary=name in ("attn_q", "attn_k"),
            )
    yield _Weight("model.norm.weight", "output_norm.weight", (width,))
    if not config.tie_word_embeddings:
        yield _Weight("lm_head.weight", "output.weight", (words, width))


def _match(folder: Path, config: _Config) -> dict[_Weight, LocalTensor]:
    """Every fault in the weights is found here, before anything is written."""
    unused: dict[str, LocalTensor] = {}
    for path in sorted(folder.glob("*.safetensors")):
        with _reading(path):
            unused |= SafetensorsLocal(path).tensors
    weights = {}
    for weight in _expected(config):
        stored = unused.pop(weight.source_name, None)
        if stored is None:
            raise BadModel(f"No safetensors file in {folder} holds {weight.source_name}.")
        path = stored.data_range.filename
        where = f"{weight.source_name} in {path}"
        if stored.dtype not in _STORED_TYPES:
            raise BadModel(f"{where} is stored as {stored.dtype}, which cannot be imported.")
        _, item_size = gguf.GGML_QUANT_SIZES[_STORED_TYPES[stored.dtype]]
        size = math.prod(weight.shape) * item_size
        if stored.shape != weight.shape or stored.data_range.size != size:
            raise BadModel(f"{where} does not have the shape in config.json, {weight.shape}.")
        if stored.data_range.offset + size > path.stat().st_size:
            raise BadModel(f"{path} is cut short.", "Download it again.")
        weights[weight] = stored
    if config.tie_word_embeddings:
        unused.pop("lm_head.weight", None)
    if unused:
        raise BadModel(f"{folder} holds {min(unused)}, which is no part of a plain Llama model.")
    return weights


def _values(weight: _Weight, stored: LocalTensor, head_size: int) -> NDArray[Any]:
    exact = gguf.dequantize(stored.mmap_bytes(), _STORED_TYPES[stored.dtype])
    values = exact.astype(weight.dtype)
    if weight.rotary:
        # Hugging Face rotates the two halves of a head together; the engine, neighbouring rows.
        values = values.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2)
    return values.reshape(weight.shape)


def _describe(writer: gguf.GGUFWriter, folder: Path, config: _Config, parameters: int) -> None:
    writer.add_type(gguf.GGUFType.MODEL)
    with _reading(folder):
        gguf.Metadata.load(None, folder, None, parameters).set_gguf_meta_model(writer)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _read_json(path: Path, shape: type[_Shape]) -> _Shape:
    with _reading(path):
        content = path.read_bytes()
    try:
        return shape.model_validate_json(content)
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"])) or "its content"
        raise BadModel(
            f"{path} cannot be imported because of {field}: {fault['msg']}.",
            "Only plain Llama models can. Look for a GGUF file of this one.",
        ) from None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with os_errors(f"{path} cannot be read", kind=BadModel):
            yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadModel(f"{path} is damaged: {error}.", "Download it again.") from None


@contextmanager
def _saving(target: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        target.unlink(missing_ok=True)
        if not isinstance(error, OSError):
            raise
        # NumPy reports a short write without the system's reason.
        reason = error.strerror or "the disk is full"
        raise UserError(f"The converted model cannot be saved: {reason}.") from None


class _AddedToken(BaseModel):
    id: int
    content: str
    special: bool = False


class _Pieces(BaseModel):
    type: str
    vocab: dict[str, int]


class _Splitter(BaseModel):
    pretokenizers: list[dict[str, Any]] = []


class _TokenizerFile(BaseModel):
    """What matters here of `tokenizer.json`."""

    model: _Pieces
    added_tokens: list[_AddedToken] = []
    normalizer: object = None
    pre_tokenizer: _Splitter | None = None

    def is_smollm(self) -> bool:
        steps = self.pre_tokenizer.pretokenizers if self.pre_tokenizer else []
        if self.model.type != "BPE" or self.normalizer is not None or len(steps) != len(_SMOLLM):
            return False
        return all(ours.items() <= step.items() for ours, step in zip(_SMOLLM, steps, strict=True))


def _add_vocabulary(
    writer: gguf.GGUFWriter, folder: Path, tokenizer: _TokenizerFile, size: int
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
