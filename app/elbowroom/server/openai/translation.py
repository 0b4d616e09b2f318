"""From a request's body to the `GenerationRequest` that the runtime takes."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from elbowroom.chat.json_schema import ANY_OBJECT, enforceable
from elbowroom.chat.messages import Message
from elbowroom.chat.request import GenerationRequest
from elbowroom.errors import BadValue
from elbowroom.server.errors import ApiError, not_offered
from elbowroom.server.openai.bodies import (
    Body,
    BodyMessage,
    ChatBody,
    CompletionBody,
    ResponseFormat,
)
from elbowroom.settings import SETTINGS, ChatSettings
from elbowroom.validation import validated_value

_FIELDS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "max_tokens", "max_completion_tokens"),
    *("presence_penalty", "frequency_penalty", "repeat_penalty", "repeat_last_n"),
)
_UNLIMITED = {"seed": None, "max_tokens": None, "top_k": 0}  # what other servers mean by -1
_SEEDS = int(SETTINGS["seed"].maximum or 0) + 1
_MOST_TOKENS = int(SETTINGS["max_tokens"].maximum or 0)
_PARTS = {"image_url": "images", "input_audio": "audio", "file": "files"}


def generation_request(
    body: ChatBody | CompletionBody, defaults: Mapping[str, Any]
) -> GenerationRequest:
    """`defaults` stand for the settings that the request leaves out."""
    schema = _schema(body.response_format)
    request = GenerationRequest(
        (),
        _settings(body, ChatSettings.of(defaults), has_schema=bool(schema)),
        is_private=True,
        keeps_all_messages=True,
        schema=schema,
        logit_bias=tuple((int(token), bias) for token, bias in body.logit_bias.items()),
    )
    return _chat(body, request) if isinstance(body, ChatBody) else _raw(body, request)


def _settings(body: Body, defaults: ChatSettings, has_schema: bool) -> ChatSettings:
    values: dict[str, Any] = {}
    for param in _FIELDS:
        name = "max_tokens" if param == "max_completion_tokens" else param
        try:
            if (value := getattr(body, param, None)) is not None:
                values[name] = _setting(name, value)
        except BadValue as error:
            raise _wrong(str(error), param) from None
    # A preset's stop strings could cut a value short without the client's knowing.
    values["stop"] = (*filter(None, body.stop), *(() if has_schema else defaults.stop))
    return replace(defaults, **values)


def _setting(name: str, value: float) -> object:
    if value == -1 and name in _UNLIMITED:
        return _UNLIMITED[name]
    if name == "seed":
        return value % _SEEDS
    return validated_value(name, min(value, _MOST_TOKENS) if name == "max_tokens" else value)


def _schema(wanted: ResponseFormat) -> str | None:
    schema = wanted.json_schema.value if wanted.json_schema else wanted.bare_schema
    if wanted.type == "text" and schema is not None:
        raise _wrong("A schema needs the type json_schema.", "response_format.type")
    if wanted.type == "json_schema" and schema is None:
        raise _wrong("The type json_schema needs a schema.", "response_format.json_schema")
    if schema is not None:
        return enforceable(schema)
    return ANY_OBJECT if wanted.type == "json_object" else None


def _raw(body: CompletionBody, request: GenerationRequest) -> GenerationRequest:
    prompt, *others = body.prompt
    if not isinstance(prompt, str):
        raise not_offered("a prompt that is not text", "prompt")
    if others:
        raise not_offered("several prompts in one request", "prompt")
    settings = replace(request.settings, system="")
    return replace(request, messages=(Message.of("user", prompt),), settings=settings, is_raw=True)


def _chat(body: ChatBody, request: GenerationRequest) -> GenerationRequest:
    turns = [_turn(message, f"messages[{at}]") for at, message in enumerate(body.messages)]
    if not any(turn.role == "user" for turn in turns):
        if turns[-1].role != "system":
            raise _wrong("There is no message to answer.", "messages")
        turns[-1] = replace(turns[-1], role="user")  # many templates insist on one
    if turns[-1].role == "assistant" and turns[-1].text and request.schema:
        raise not_offered("continuing the assistant's message under a schema", "messages")
    opening = [turn.text for turn in takewhile(lambda turn: turn.role == "system", turns)]
    settings, effort = request.settings, body.reasoning_effort
    if opening:
        settings = replace(settings, system="\n\n".join(filter(None, opening)))
    thinks = effort != "none" if effort else body.chat_template_kwargs.enable_thinking
    if thinks is not None:
        settings = replace(settings, reasoning=thinks)
    return replace(request, messages=tuple(turns[len(opening) :]), settings=settings, effort=effort)


def _turn(message: BodyMessage, param: str) -> Message:
    if message.role in ("tool", "function") or message.tool_calls or message.function_call:
        raise not_offered("tools", param)
    if message.audio or message.images:
        raise not_offered("audio" if message.audio else "images", param)
    if message.content is None and message.role != "assistant":
        raise _wrong("A message needs content.", f"{param}.content")
    texts = []
    for at, part in enumerate(message.content or ()):
        if part.type not in ("text", "refusal"):
            what = _PARTS.get(part.type, f"content of the type {part.type[:40]!r}")
            raise not_offered(what, f"{param}.content[{at}]")
        if part.text is None:
            raise _wrong("A text part needs text.", f"{param}.content[{at}].text")
        texts.append(part.text)
    text = "\n".join(texts)
    if message.role == "assistant":
        return Message.of(
            "assistant", text or message.refusal or "", message.reasoning_content or ""
        )
    if message.role == "user":
        return Message.of("user", f"{message.name}: {text}" if message.name else text)
    return Message.of("system", text)


def _wrong(message: str, param: str) -> ApiError:
    return ApiError(400, message, "invalid_value", param)
