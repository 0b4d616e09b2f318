"""Refuse what no context could hold before it is copied, rendered or tokenised."""

from dataclasses import replace

from elbowroom.chat.turns import Question, Turn
from elbowroom.errors import BadValue, PromptTooLong

_MOST_CHARACTERS_A_TOKEN = 32  # far above any real text
_USUAL_CHARACTERS_A_TOKEN = 4
_TURN_CHARACTERS = 2 * _MOST_CHARACTERS_A_TOKEN  # even an empty turn takes tokens


def bounded(question: Question, context: int, trained: int = 0) -> Question:
    """Without the oldest turns and reasoning, where no context of this size could reach them."""
    turns, most = question.turns, context * _MOST_CHARACTERS_A_TOKEN
    last = 0 if question.is_whole else last_asked(question)
    size = len(question.settings.system) + sum(len(turn.text) for turn in turns[last:])
    if question.is_whole:
        size += sum(len(turn.reasoning) for turn in turns)
    if size > most:
        about = size // _USUAL_CHARACTERS_A_TOKEN
        raise too_long(question, f"has {size:,} characters", about, context, trained)
    if question.is_whole:
        return question
    # Most templates omit earlier reasoning, so its length must not cost a turn its place.
    kept, room = [], most
    for turn in reversed(turns[_first_in_reach(turns, last, most) :]):
        kept.append(replace(turn, reasoning=turn.reasoning[:room]))
        room -= len(kept[-1].reasoning)
    return replace(question, turns=tuple(reversed(kept)))


def _first_in_reach(turns: tuple[Turn, ...], last: int, most: int) -> int:
    """It moves in large steps, since a new first turn costs the prompt cache."""
    sizes = [len(turn.text) + _TURN_CHARACTERS for turn in turns]
    left, step = sum(sizes), most // 4
    passed = step
    for index, turn in enumerate(turns[:last]):
        if passed >= step and (turn.role == "user" or not index):
            if left <= most + step:
                return index
            passed = 0
        passed += sizes[index]
        left -= sizes[index]
    return last


def last_asked(question: Question) -> int:
    asked = [index for index, turn in enumerate(question.turns) if turn.role == "user"]
    if not asked:
        raise BadValue("There is no message to answer.")
    return asked[-1]


def too_long(
    question: Question, needs: str, tokens: int, context: int, trained: int
) -> PromptTooLong:
    """`trained` is the model's own context length, or 0 if its file does not say."""
    advice = "Shorten it, or raise the context."
    if 0 < trained <= tokens:
        advice = f"This model reads {trained:,} tokens at most. Shorten it, or use another model."
    subject = "This message is too long: with the system prompt it"
    if question.is_whole:
        subject = "The prompt is too long: it"
    return PromptTooLong(
        f"{subject} {needs}, and the context holds {context:,} tokens, reply included.",
        advice,
        tokens,
    )
