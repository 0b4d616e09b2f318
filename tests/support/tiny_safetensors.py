"""A Llama model of a few kilobytes, laid out as a Hugging Face repository."""

import json

import numpy as np

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 32,
    "intermediate_size": 64,
    "max_position_embeddings": 128,
    "num_attention_heads": 4,
    "num_hidden_layers": 1,
    "num_key_value_heads": 2,
    "rope_theta": 100000,
    "tie_word_embeddings": True,
    "vocab_size": 8,
}
TOKENIZER = {
    "added_tokens": [
        {"id": 0, "content": "<|end|>", "special": True},
        {"id": 5, "content": "<think>", "special": False},
    ],
    "pre_tokenizer": {
        "type": "Sequence",
        "pretokenizers": [
            {"type": "Digits", "individual_digits": True},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
        ],
    },
    "model": {
        "type": "BPE",
        "vocab": {"<|end|>": 0, "a": 1, "b": 2, "ab": 3, "Ġ": 4},
        "merges": ["a b"],
    },
}
SHAPES = {
    "model.embed_tokens.weight": (8, 32),
    "model.norm.weight": (32,),
    "model.layers.0.input_layernorm.weight": (32,),
    "model.layers.0.post_attention_layernorm.weight": (32,),
    "model.layers.0.self_attn.q_proj.weight": (32, 32),
    "model.layers.0.self_attn.k_proj.weight": (16, 32),
    "model.layers.0.self_attn.v_proj.weight": (16, 32),
    "model.layers.0.self_attn.o_proj.weight": (32, 32),
    "model.layers.0.mlp.gate_proj.weight": (64, 32),
    "model.layers.0.mlp.up_proj.weight": (64, 32),
    "model.layers.0.mlp.down_proj.weight": (32, 64),
}


def safetensors(shapes=SHAPES, dtype="BF16"):
    """Every value is the number of its row."""
    header, body = {}, b""
    for name, shape in shapes.items():
        rows = np.indices(shape, dtype=np.float32)[0]
        stored = {"BF16": (rows.view("u4") >> 16).astype("u2"), "F16": rows.astype("f2")}
        data = stored.get(dtype, rows).tobytes()
        span = [len(body), len(body) + len(data)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": span}
        body += data
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + body


def repository(**config):
    """File names and their contents."""
    documents = {
        "config.json": CONFIG | config,
        "generation_config.json": {},
        "tokenizer.json": TOKENIZER,
        "tokenizer_config.json": {"eos_token": "<|end|>", "chat_template": "{{ messages }}"},
    }
    return {
        "README.md": b"---\nlicense: apache-2.0\n---\n",
        "model.safetensors": safetensors(),
        **{name: json.dumps(content).encode() for name, content in documents.items()},
    }
