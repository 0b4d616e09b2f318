"""How models mark the reasoning that comes before an answer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Markers:
    opening: str
    closing: str


# A reply in gpt-oss's format that has no reasoning starts with this.
ANSWER_OPENING = "<|channel|>final<|message|>"
MARKERS = (
    Markers("<think>", "</think>"),
    Markers("<|channel|>analysis<|message|>", f"<|end|><|start|>assistant{ANSWER_OPENING}"),
    Markers("<|channel>thought", "<channel|>"),
    Markers("[THINK]", "[/THINK]"),
    Markers("<seed:think>", "</seed:think>"),
    Markers("<|START_THINKING|>", "<|END_THINKING|>"),
    Markers("<|inner_prefix|>", "<|inner_suffix|>"),
    Markers("<ifm|think>", "</ifm|think>"),
    Markers("<think:opensource>", "</think:opensource>"),
    Markers("<|think|>", "<|end|><|begin|>assistant<|content|>"),
)


def is_marker(control_text: str) -> bool:
    """Other control tokens are never shown."""
    return any(control_text in markers.opening + markers.closing for markers in MARKERS)


def left_open(prompt: str) -> Markers | None:
    """Some templates open the reasoning themselves."""
    end = prompt[-64:].rstrip()
    return next((markers for markers in MARKERS if end.endswith(markers.opening)), None)


def used_by(template: str) -> Markers:
    return next((markers for markers in MARKERS if markers.opening in template), MARKERS[0])
