"""The fields of a request. Each is honoured, changes no reply, or is refused."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from elbowroom.server.errors import ApiError, not_offered

_CHANGE_NO_REPLY = {
    *("user", "metadata", "store", "safety_identifier", "service_tier", "parallel_tool_calls"),
    *("prediction", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    *("cache_prompt", "keep_alive", "ttl", "id_slot", "timings_per_token", "return_progress"),
}
# What each asks for, and the values with which it asks for nothing.
_NOT_OFFERED: dict[str, tuple[str, tuple[object, ...]]] = {
    "tools": ("tools", ([],)),
    "functions": ("tools", ([],)),
    "tool_choice": ("tools", ("none", "auto")),
    "function_call": ("tools", ("none", "auto")),
    "web_search_options": ("tools", ()),
    "n": ("n other than 1", (1,)),
    "best_of": ("best_of other than 1", (1,)),
    "logprobs": ("logprobs", (False,)),
    "top_logprobs": ("logprobs", (0,)),
    "suffix": ("suffix", ("",)),
    "audio": ("audio", ()),
    "modalities": ("output other than text", (["text"],)),
    "moderation": ("moderation", ()),
    "verbosity": ("verbosity", ("medium",)),
    # Programs that were written for other local servers send these with every request.
    **{name: (name, (1,)) for name in ("typical_p", "tfs_z")},
    **{name: (name, (0,)) for name in ("mirostat", "top_a", "dry_multiplier", "xtc_probability")},
    "min_tokens": ("min_tokens", (0,)),
    "ignore_eos": ("ignore_eos", (False,)),
}
# An editor that cuts its text to a length can cut an emoji in two. The group is what must stay.
_HALF_CHARACTER = re.compile(rb"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)
_SYNONYMS = {"repetition_penalty": "repeat_penalty", "n_predict": "max_tokens"}


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Whole = Annotated[int, BeforeValidator(_whole)]  # JSON does not tell 40 from 40.0


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Loose(BaseModel):
    """Clients send back whole messages, with whatever their server added."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Exact(_Loose):
    model_config = ConfigDict(extra="forbid")


class ContentPart(_Loose):
    type: str
    text: str | None = Field(None, validation_alias=AliasChoices("text", "refusal"))


class BodyMessage(_Loose):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: (
        Annotated[list[ContentPart], Field(fail_fast=True), BeforeValidator(_as_parts)] | None
    ) = None
    name: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: Any = None
    function_call: Any = None
    audio: Any = None
    images: Any = None


class NamedSchema(_Exact):
    value: dict[str, Any] = Field(alias="schema")
    name: str | None = None
    description: str | None = None
    strict: bool | None = None  # every schema is enforced


class ResponseFormat(_Exact):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    bare_schema: dict[str, Any] | None = Field(default=None, alias="schema")  # as in llama.cpp


class StreamOptions(_Loose):
    include_usage: bool | None = None


class TemplateOptions(_Exact):
    enable_thinking: bool | None = None


class Body(_Exact):
    model: str = Field("", max_length=1024)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    response_format: ResponseFormat = ResponseFormat(type="text")
    max_tokens: _Whole | None = None
    seed: _Whole | None = None
    stop: Annotated[
        list[Annotated[str, Field(max_length=1000)]],
        Field(max_length=64),
        BeforeValidator(_listed),
    ] = []
    logit_bias: dict[
        Annotated[str, Field(pattern="^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]
    ] = Field({}, max_length=4096)
    temperature: float | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    top_k: _Whole | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: _Whole | None = None

    @classmethod
    def read(cls, content: bytes) -> Self:
        content = _HALF_CHARACTER.sub(rb"\1", content.removeprefix(b"\xef\xbb\xbf"))
        try:
            fields = from_json(content, allow_inf_nan=False)
        except ValueError as error:
            raise ApiError(400, f"The body is not JSON: {error}.", "invalid_json") from None
        if not isinstance(fields, dict):
            raise ApiError(400, "The body must be a JSON object.", "invalid_json")
        fields = {name: value for name, value in fields.items() if _counts(name, value)}
        for other, name in _SYNONYMS.items():
            if other in fields and fields.setdefault(name, value := fields.pop(other)) != value:
                raise ApiError(400, f"{other} contradicts {name}.", "invalid_value", other)
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise _first_fault(error) from None


class ChatBody(Body):
    messages: list[BodyMessage] = Field(min_length=1, max_length=10_000, fail_fast=True)
    max_completion_tokens: _Whole | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    chat_template_kwargs: TemplateOptions = TemplateOptions()


class CompletionBody(Body):
    prompt: Annotated[list[Any], Field(min_length=1), BeforeValidator(_listed)]
    max_tokens: _Whole | None = 16
    echo: bool = False


def _counts(name: str, value: object) -> bool:
    if value is None or name in _CHANGE_NO_REPLY:
        return False
    if name in _NOT_OFFERED:
        what, idle = _NOT_OFFERED[name]
        # 0 equals False, but `logprobs: 0` asks for each chosen token's.
        if not any(value == other and (value is False) == (other is False) for other in idle):
            raise not_offered(what, name)
    return name not in _NOT_OFFERED


def _first_fault(error: ValidationError) -> ApiError:
    fault = error.errors(include_url=False, include_input=False)[0]
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in fault["loc"])
    param = "".join(steps).removeprefix(".")
    if fault["type"] == "extra_forbidden":
        return ApiError(400, f"The field {param} is not known.", "unknown_parameter", param)
    if fault["type"] == "missing":
        return ApiError(400, f"The field {param} is missing.", "missing_required_parameter", param)
    problem = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
    return ApiError(400, f"{param}: {problem}.", "invalid_value", param)
