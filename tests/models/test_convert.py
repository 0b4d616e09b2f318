import hashlib
import json

import gguf
import pytest

from elbowroom.chat.events import Generated
from elbowroom.chat.messages import Message
from elbowroom.chat.request import GenerationRequest
from elbowroom.errors import BadModel, UserError
from elbowroom.models.gguf.convert import write_gguf
from elbowroom.progress import Cancel
from elbowroom.settings import ChatSettings, ModelSpec
from tests.support.tiny_safetensors import SHAPES, TOKENIZER, repository, safetensors


@pytest.fixture
def target(tmp_path):
    return tmp_path / "модель 1.gguf"


@pytest.fixture
def convert(tmp_path, target):
    def convert(files, on_progress=lambda _: None):
        folder = tmp_path / "Tiny-1M-Instruct"
        folder.mkdir()
        for name, content in files.items():
            if content is not None:
                (folder / name).write_bytes(content)
        write_gguf(folder, target, on_progress)
        return gguf.GGUFReader(target)

    return convert


def rows(model):
    return {tensor.name: tensor.data.T[0].tolist() for tensor in model.tensors}


@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32"])
def test_only_the_rotary_rows_are_reordered(convert, dtype):
    model = convert(repository() | {"model.safetensors": safetensors(dtype=dtype)})
    found = rows(model)
    two_heads = [0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15]
    assert found["blk.0.attn_k.weight"] == two_heads
    assert found["blk.0.attn_q.weight"] == two_heads + [row + 16 for row in two_heads]
    assert found["blk.0.attn_v.weight"] == list(range(16))
    assert {(len(t.shape), t.tensor_type.name) for t in model.tensors} == {(1, "F32"), (2, "F16")}


def test_the_header_describes_the_model_and_its_tokens(convert):
    expected = {
        "general.name": "Tiny 1M Instruct",
        "general.license": "apache-2.0",
        "llama.context_length": 128,
        "llama.attention.head_count_kv": 2,
        "llama.rope.dimension_count": 8,
        "llama.rope.freq_base": 100000,
        "tokenizer.chat_template": "{{ messages }}",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": ["<|end|>", "a", "b", "ab", "Ġ", "<think>", "[PAD6]", "[PAD7]"],
        "tokenizer.ggml.token_type": [3, 1, 1, 1, 1, 4, 5, 5],
        "tokenizer.ggml.merges": ["a b"],
        "tokenizer.ggml.eos_token_id": 0,
        "tokenizer.ggml.add_bos_token": False,
    }
    fields = convert(repository()).fields
    assert {key: fields[key].contents() for key in expected} == expected


def test_shards_and_an_output_layer_of_its_own(convert):
    shard = {"model-2.safetensors": safetensors({"lm_head.weight": (8, 32)})}
    progress = []
    model = convert(repository(tie_word_embeddings=False) | shard, progress.append)
    assert rows(model)["output.weight"] == list(range(8))
    fractions = [step.fraction for step in progress]
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (repository(architectures=["Qwen2ForCausalLM"]), "architectures"),
        (repository(rope_scaling={"rope_type": "llama3"}), "rope_scaling"),
        (repository(attention_bias=True), "attention_bias"),
        (repository(num_attention_heads=0), "num_attention_heads"),
        (repository(num_hidden_layers=10**12), "holds model.layers.1."),
        (repository(intermediate_size=48), "does not have the shape"),
        (repository(tie_word_embeddings=False), "holds lm_head.weight"),
        *(
            (repository() | {name: content}, cause)
            for name, content, cause in [
                ("config.json", None, "config.json cannot be read"),
                ("config.json", b"<html>", "Invalid JSON"),
                ("tokenizer_config.json", b"{", "damaged"),
                ("model.safetensors", None, "No safetensors file"),
                ("model.safetensors", b"version https://git-lfs", "damaged"),
                ("model.safetensors", safetensors()[:-1], "cut short"),
                ("model.safetensors", safetensors(dtype="I32"), "stored as I32"),
                ("model.safetensors", safetensors(SHAPES | {"gate": (2,)}), "holds gate"),
                (
                    "tokenizer.json",
                    json.dumps(TOKENIZER | {"pre_tokenizer": {"type": "Metaspace"}}).encode(),
                    "only SmolLM's kind",
                ),
                (
                    "tokenizer.json",
                    json.dumps(TOKENIZER | {"added_tokens": [{"id": 8, "content": "x"}]}).encode(),
                    "beyond the model's 8",
                ),
            ]
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_converted_is_named(convert, target, files, cause):
    with pytest.raises(BadModel, match=cause):
        convert(files)
    assert not target.exists()


@pytest.mark.parametrize("room", [100, 8000])
def test_running_out_of_room_leaves_no_part(convert, target, room):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def shrink(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))

    try:
        with pytest.raises(UserError, match="cannot be saved"):
            convert(repository(), shrink)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not target.exists()


# The values below are those of SmolLM2-135M-Instruct as converted by the engine's own
# convert_hf_to_gguf.py and quantised to Q8_0.


def test_a_real_model_equals_the_engines_own_conversion(chat_model):
    model = gguf.GGUFReader(chat_model)
    weights = hashlib.sha256()
    for tensor in sorted(model.tensors, key=lambda tensor: tensor.name):
        weights.update(tensor.name.encode() + tensor.data.tobytes())
    keys = ("tokens", "token_type", "merges")
    vocabulary = json.dumps([model.fields[f"tokenizer.ggml.{key}"].contents() for key in keys])
    assert weights.hexdigest()[:16] == "da147c6d86be36fe"
    assert hashlib.sha256(vocabulary.encode()).hexdigest()[:16] == "f5b9cf4a7ea70e4d"


def test_a_real_model_counts_and_replies_as_the_engines_own_conversion(runtime, chat_model):
    text = "Naïve café 12345 🙂\n\tdef f(x): return x ** 2 , isn't it ?"
    assert runtime.planner.count_tokens(chat_model, text) == 27

    events = []
    request = GenerationRequest(
        (Message.of("user", "What is the capital of France?"),),
        ChatSettings(temperature=0, max_tokens=7),
    )
    done = runtime.scheduler.submit(ModelSpec(chat_model), request, Cancel()).stream(events.append)
    assert done.prompt_tokens == 37
    reply = "".join(event.text for event in events if isinstance(event, Generated))
    assert reply == "The capital of France is Paris."
