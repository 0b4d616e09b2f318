"""What a file to be imported holds, in Elbowroom's names but not yet validated."""

from dataclasses import dataclass, field

# How llama.cpp, and so Ollama and LM Studio, spell "automatic" and "off" as numbers.
_SPECIAL: dict[str, dict[str, int | None]] = {
    "context": {"0": None},
    "gpu_layers": {"-1": None},
    "max_tokens": {"-2": None, "-1": None, "0": None},
    "seed": {"-1": None, str(2**32 - 1): None},
    "threads": {"-1": None, "0": None},
    "top_k": {"-1": 0},
}


@dataclass
class Draft:
    name: str = ""
    values: dict[str, object] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)  # where the file gives each value
    left_out: list[str] = field(default_factory=list)

    def take(self, setting: str, value: object, source: str) -> None:
        self.values[setting] = _SPECIAL.get(setting, {}).get(str(value).strip(), value)
        self.sources[setting] = source
