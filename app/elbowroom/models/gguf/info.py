"""What a model file says about itself."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ModelInfo:
    """Its texts come from the file, so they must be shown as plain text."""

    path: Path
    name: str
    architecture: str
    quantisation: str
    file_bytes: int  # of every shard
    parameters: int
    trained_context: int  # 0 if the file does not say
    layers: int  # with the output layer: the most that "GPU layers" can be
    experts: int
    can_chat: bool
    has_template: bool
    can_switch_reasoning: bool
    sampling: tuple[tuple[str, float], ...]  # recommended values, by setting name
    vocabulary_size: int = 0
    # Judged from the template's words. Without a format of its own, a model gets a generic one.
    has_tools: bool = False
    has_reasoning: bool = False
    has_infill: bool = False  # tokens for filling in the middle
