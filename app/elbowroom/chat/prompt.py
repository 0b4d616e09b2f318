"""Build the prompt for a request: the model's own format, within the context."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from typing import Any

from elbowroom.chat import reasoning
from elbowroom.chat.context_limits import last_asked, reply_room, too_long
from elbowroom.chat.messages import Message
from elbowroom.chat.prompt_tokens import PromptTokens, Vocabulary
from elbowroom.chat.reply_text import Opening
from elbowroom.chat.request import GenerationRequest
from elbowroom.chat.template import ChatTemplate, TemplateRefusal
from elbowroom.errors import BadValue

_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' }}"
)
_TRANSCRIPT = (
    "{% for m in messages %}{{ m.role | title }}: {{ m.content }}\n\n{% endfor %}Assistant:"
)
_PROBE = "Answer in rhyme"
_STAND_IN = "Good day"
_LARGE_CHARACTERS = 16_384
_MOST_COUNTS = 4096
_TURN_TOKENS = 5  # about what a template adds


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    opening: Opening
    notes: tuple[str, ...]
    stop: tuple[str, ...]
    messages_left_out: int = 0
    may_open: reasoning.Markers | None = None  # reasoning that the model may begin by itself


class PromptBuilder:
    def __init__(self, template: str, vocabulary: Vocabulary, trained_context: int = 0) -> None:
        self._trained = trained_context
        self._vocabulary = vocabulary
        self._tokens = PromptTokens(vocabulary)
        self._notes: tuple[str, ...] = ()
        self._stop: tuple[str, ...] = ()
        if "{" not in template:
            is_chatml = "<|im_start|>" in vocabulary.controls
            template = _CHATML if is_chatml else _TRANSCRIPT
            self._stop = () if is_chatml else ("\nUser:",)
            used = "ChatML" if is_chatml else "a plain transcript"
            self._notes = (f"This model has no chat template, so {used} is used.",)
        self._template = ChatTemplate(template)
        self._counts: dict[int, int] = {}
        self._takes = cache(self._probe)

    def build(self, request: GenerationRequest, context: int) -> Prompt:
        turns, settings = request.messages, request.settings
        count = self._tokens.count_raw if request.is_raw else self._count

        def texts(start: int) -> list[str]:
            return [settings.system, *(turn.text for turn in turns[start:])]

        @cache
        def beginning_at(start: int) -> Prompt | None:
            """None if far too long: tokenising a text whole takes memory that no plan has."""
            is_large = sum(map(len, texts(start))) > _LARGE_CHARACTERS
            if is_large and sum(map(count, texts(start))) > context * 1.05:
                return None
            if request.is_raw:
                return self._raw(turns[0].text)
            return self._prompt(turns[start:], request)

        def leaves_room(start: int) -> bool:
            prompt = beginning_at(start)
            room = reply_room(context, settings.max_tokens)
            return prompt is not None and len(prompt.tokens) + room <= context

        starts = (
            [0] if request.keeps_all_messages or leaves_room(0) else self._starts(request, context)
        )
        start = starts[bisect_left(starts, True, hi=len(starts) - 1, key=leaves_room)]
        prompt = beginning_at(start)
        if prompt is None:
            about = sum(map(count, texts(start)))
            raise too_long(request, f"takes about {about:,} tokens", about, context, self._trained)
        if (tokens := len(prompt.tokens)) >= context:
            raise too_long(request, f"takes {tokens:,} tokens", tokens, context, self._trained)
        return replace(prompt, messages_left_out=start)

    def _starts(self, request: GenerationRequest, context: int) -> list[int]:
        """Where a shortened chat may begin: every third of a context, and at the last message.

        They depend only on earlier turns, so the beginning stays put, and cached, for many replies.
        """
        last = last_asked(request)
        starts, passed = [0], 0
        for index, turn in enumerate(request.messages[:last]):
            if turn.role == "user" and passed >= context // 3:
                starts.append(index)
                passed = 0
            passed += self._count(turn.text) + _TURN_TOKENS
        return [*starts, last]

    def _count(self, text: str) -> int:
        if (key := hash(text)) not in self._counts:
            if len(self._counts) >= _MOST_COUNTS:
                self._counts.clear()
            self._counts[key] = self._vocabulary.count(text)
        return self._counts[key]

    def _raw(self, text: str) -> Prompt:
        if not (tokens := self._tokens.encode_raw(text)):
            raise BadValue("The prompt is empty.")
        return Prompt(tokens, Opening(continues=True), (), ())

    def _prompt(self, turns: tuple[Message, ...], request: GenerationRequest) -> Prompt:
        settings = request.settings
        begun = turns[-1] if turns[-1].role == "assistant" else None
        messages = self._messages(turns[:-1] if begun else turns)
        notes = self._notes
        if messages[0]["role"] == "assistant" and not self._takes("assistant"):
            messages.insert(0, {"role": "user", "content": ""})
        if system := self._tokens.guarded(settings.system):
            if self._takes("system"):
                messages.insert(0, {"role": "system", "content": system})
            else:
                messages[0]["content"] = f"{system}\n\n{messages[0]['content']}"
                notes += ("This model has no system role, so that prompt opens the first message.",)
        rendered = self._render(messages, settings.reasoning, request.effort)
        opening = Opening(reasoning.left_open(rendered))
        if begun and (begun.text or begun.reasoning):
            rendered, opening = self._continued(rendered, begun)
        tokens = self._tokens.encode(rendered)
        if not tokens:
            raise TemplateRefusal("it wrote nothing")
        source = self._template.source
        markers = reasoning.used_by(source)
        thinks = markers.opening in source or markers.closing in source
        # Some templates answer a "no" by writing empty reasoning, and some know no "no".
        is_open_to_it = opening == Opening() and not rendered.rstrip().endswith(markers.closing)
        may_open = markers if thinks and is_open_to_it else None
        return Prompt(tokens, opening, notes, self._stop, may_open=may_open)

    def _messages(self, turns: tuple[Message, ...]) -> list[dict[str, Any]]:
        """Roles alternate, as many templates insist, even after a reply that failed."""
        messages = []
        said = (turn for turn in turns if turn.text or turn.role == "user")
        for role, group in groupby(said, key=self._role):
            run = list(group)
            text = self._tokens.guarded("\n\n".join(turn.text for turn in run))
            messages.append({"role": role, "content": text})
            if run[0].reasoning:
                messages[-1]["reasoning_content"] = self._tokens.guarded(run[0].reasoning)
        return messages

    def _role(self, turn: Message) -> str:
        is_refused = turn.role == "system" and not self._takes("user", "assistant", "system")
        return "user" if is_refused else turn.role

    def _continued(self, rendered: str, begun: Message) -> tuple[str, Opening]:
        inside = reasoning.left_open(rendered)
        markers = inside or reasoning.used_by(self._template.source)
        if not inside and (begun.reasoning or reasoning.ANSWER_OPENING in markers.closing):
            inside = markers
            rendered += markers.opening + "\n"
        rendered += self._tokens.guarded(begun.reasoning)
        if not begun.text:
            return rendered, Opening(inside, continues=True)
        rendered += f"{markers.closing}\n\n" if inside else ""
        return rendered + self._tokens.guarded(begun.text), Opening(continues=True)

    def _render(
        self, messages: list[dict[str, Any]], think: bool | None, effort: str | None = None
    ) -> str:
        variables = {
            "add_generation_prompt": True,
            "bos_token": self._vocabulary.bos_text,
            "eos_token": self._vocabulary.eos_text,
            "enable_thinking": think is not False,
        }
        if effort:
            variables["reasoning_effort"] = effort
        return self._template.render(messages, variables)

    def _probe(self, *roles: str) -> bool:
        """Whether a chat may begin with these roles. Templates refuse one, or drop it silently."""
        messages = [{"role": role, "content": _STAND_IN} for role in (*roles, "user")]
        messages[-2]["content"] = _PROBE
        try:
            return _PROBE in self._render(messages, None)
        except TemplateRefusal:
            return False
