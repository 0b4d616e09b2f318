"""How a model marks its reasoning and its answer, learnt from its chat template."""

import json
import re
from dataclasses import dataclass, replace

from elbowroom.chat.formats.markers import (
    ELEMENT,
    TAG,
    after_shared,
    loosely,
    without_leading,
)
from elbowroom.chat.formats.probes import (
    CALLS,
    SAID,
    THOUGHT,
    TOOLS,
    Prober,
    assistant_entry,
    call_entry,
)

# For the many templates that never write a reply's reasoning back.
KNOWN_REASONING = (
    ("<think>", "</think>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("<|channel>thought", "<channel|>"),
    ("[THINK]", "[/THINK]"),
    ("<seed:think>", "</seed:think>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<ifm|think>", "</ifm|think>"),
    ("<think:opensource>", "</think:opensource>"),
    ("<|think|>", "<|end|><|begin|>assistant<|content|>"),
)


@dataclass(frozen=True)
class Reasoning:
    opening: str  # with the template's whitespace
    closing: str
    before_answer: str  # all that the template writes between the reasoning and the answer


@dataclass(frozen=True)
class ReplyFormat:
    reasoning: Reasoning
    has_reasoning: bool = False  # else `reasoning` is a guess
    other_reasoning: tuple[Reasoning, ...] = ()
    header: str = ""  # repeated before each part, where a reply is several messages
    answer_opening: str = ""
    answer_closings: tuple[str, ...] = ()
    ending: str = ""  # what follows an answer
    # Regular expressions for the openings. A constrained reply uses the first of each.
    reasoning_forms: tuple[str, ...] = ()
    answer_forms: tuple[str, ...] = ()
    reasons_anywhere: bool = False  # and not only before the answer

    @property
    def markers(self) -> tuple[str, ...]:
        own = self.reasoning.opening, self.reasoning.closing, self.header, self.answer_opening
        return *own, *self.answer_closings

    def left_open(self, prompt: str) -> Reasoning | None:
        """Some templates open the reasoning themselves."""
        kinds = self.reasoning, *self.other_reasoning
        return next(
            (kind for kind in kinds if prompt.rstrip().endswith(kind.opening.strip())), None
        )


def learn_reply_format(prober: Prober) -> ReplyFormat:
    encode = prober.controls.encode
    known = [
        Reasoning(encode(opening) + "\n", encode(closing), encode(closing) + "\n\n")
        for opening, closing in KNOWN_REASONING
    ]
    named = [
        kind
        for kind, markers in zip(known, KNOWN_REASONING, strict=True)
        if any(marker in prober.source for marker in markers)
    ]
    prompt = prober.prompt()
    learnt = _learn_reasoning(prober, prompt)
    reasoning = learnt or (named or known)[0]
    form = ReplyFormat(
        reasoning,
        has_reasoning=bool(learnt or named),
        other_reasoning=tuple(known[:1] if learnt else known),
        reasoning_forms=(loosely(reasoning.opening.strip()),),
    )
    return _with_answer(form, prober, prompt)


def _learn_reasoning(prober: Prober, prompt: str) -> Reasoning | None:
    if not re.search("reasoning|thinking", prober.source):
        return None
    before, _, after = prober.turn(assistant_entry(SAID, THOUGHT)).partition(THOUGHT)
    between, has_answer, _ = after.partition(SAID)
    if not has_answer:  # some keep reasoning only beside calls
        call = call_entry(CALLS[0], json.loads(CALLS[0].text))
        before, _, after = prober.turn(assistant_entry("", THOUGHT, [call]), TOOLS).partition(
            THOUGHT
        )
        first = ELEMENT.search(after)
        between = after[: first.end()] if first else ""
    if not between.strip():
        return None
    first = ELEMENT.match(between.lstrip())
    closing = first[0] if first else between.strip()
    opening = after_shared(before, prompt).lstrip()
    if not opening and closing not in (added := after_shared(prompt, before).lstrip()):
        opening = added  # only the prompt has it
    if not opening:  # the prompt opens it: its last line, or as many tags as differ from the end
        line = before[before.rstrip().rfind("\n") + 1 :]
        starts = [tag.start() for tag in re.finditer(TAG, line)]
        opening = next((line[at:] for at in starts[::-1] if line[at:].strip() not in between), line)
    return Reasoning(opening, closing, between) if opening.strip() else None


def _with_answer(form: ReplyFormat, prober: Prober, prompt: str) -> ReplyFormat:
    before, has_answer, after = prober.turn(assistant_entry(SAID)).partition(SAID)
    reasoning = form.reasoning
    thinking = reasoning.opening, reasoning.closing
    is_prompted = not without_leading(after_shared(prompt, before), thinking)
    opening = without_leading(after_shared(before, prompt), thinking)
    ending = prober.controls.until_end(after)
    if not (has_answer and is_prompted and opening and (prompt.strip() or ELEMENT.search(opening))):
        return replace(form, ending=ending)
    rest = reasoning.before_answer.partition(reasoning.closing)[2]
    if opening not in reasoning.before_answer:
        reasoning = replace(reasoning, before_answer=reasoning.before_answer.rstrip() + opening)
    header = rest.partition(opening)[0].strip() if opening in rest else ""
    return replace(
        form,
        reasoning=reasoning,
        header=header,
        answer_opening=opening,
        answer_closings=tuple(ELEMENT.findall(ending)),
        ending=ending,
        answer_forms=(loosely(opening),),
    )
