"""Write the grammar, in llguidance's Lark syntax, that holds a reply to its schema or tools.

Only the matcher's process imports this module.
"""

import json
import re
from collections.abc import Iterator

from elbowroom.chat.formats.argument_grammar import ArgumentGrammar, Rules
from elbowroom.chat.formats.call_format import NAME, CallFormat, Tags
from elbowroom.chat.formats.constraint import Constraint, Entry
from elbowroom.chat.formats.markers import CODE, GAP, SPACE, any_of, exactly, loosely
from elbowroom.chat.formats.reply_format import ReplyFormat
from elbowroom.chat.formats.scanner import FENCE

_JSON_OPTIONS = {
    "whitespace_pattern": r" |\n[ \t]{0,40}",  # or a model could write spaces without end
    # With \u, a declared property could be spelt another way and escape its schema.
    "json_allowed_escapes": 'nrbtf\\"',
}
_LEAD = r"[ \n]{0,2}"


Choices = Iterator[tuple[Entry, str]]


def grammar_for(constraint: Constraint) -> str:
    """Raises `BadSchema` for a strict tool that cannot be enforced."""
    form, rules, grammars = constraint.form, Rules(), []
    # A model may close reasoning that it never opened, or an answer that the prompt did.
    is_closable = constraint.is_in_answer or constraint.may_reason
    # One token may also run through empty reasoning, so that the grammar never lets go.
    opened = f"({form.reasoning_forms[0]}{_LEAD})?" if constraint.may_reason else ""
    leads = {
        Entry.START: _LEAD + f"({opened}{_closing(form)})?" * is_closable,
        Entry.AFTER_REASONING: _LEAD + _header(form),
    }
    choices: list[tuple[Entry, str]] = []
    if constraint.may_reason:  # the token that opens it may run on, but not to another marker's end
        choices.append((Entry.START, rf"/{_LEAD}{form.reasoning_forms[0]}[^\x01>\]]*/"))
    if constraint.schema:
        schema = json.loads(constraint.schema) | {"x-guidance": _JSON_OPTIONS}
        grammars.append({"name": "value", "json_schema": schema})
        choices += _answers(constraint, leads, rules)
    if constraint.calls and constraint.tools:
        choices += _calls(constraint, constraint.calls, leads, rules)
    start = " | ".join(f'"{entry}" {choice}' for entry, choice in choices)
    return json.dumps({"grammars": [{"lark_grammar": rules.text(start)}, *grammars]})


def _header(form: ReplyFormat) -> str:
    return f"({loosely(form.header)}{_LEAD})?" if form.header else ""


def _closing(form: ReplyFormat) -> str:
    closings = any_of(map(loosely, (*form.answer_closings, form.reasoning.closing)))
    return closings + _LEAD + _header(form)


def _answers(constraint: Constraint, leads: dict[Entry, str], rules: Rules) -> Choices:
    form, value = constraint.form, "@value"
    opening = f"({form.answer_forms[0]}{_LEAD})?" if form.answer_forms else ""
    if constraint.may_fence:
        opening += f"({FENCE}{_LEAD})?"
        control = "".join(f"({exactly(code)})?" for code in re.findall(CODE, form.ending)[:1])
        value += " " + rules.optional(rf"(\n`{{1,3}})?\n{{0,2}}{control}")
    for entry, lead in leads.items():
        yield entry, f"{rules.optional(lead + opening)} {value}"
    yield Entry.ANSWER, f"{rules.optional(_LEAD)} {value}"


def _calls(
    constraint: Constraint, calls: CallFormat, leads: dict[Entry, str], rules: Rules
) -> Choices:
    form, gap = constraint.form, "" if isinstance(calls.arguments, Tags) else GAP
    arguments = {
        exactly(tool.name): ArgumentGrammar(rules, tool, calls.arguments).rule()
        for tool in constraint.tools
    }

    def any_call(head: str) -> str:
        named = arguments.items()
        return rules.rule(f"/{head.replace(NAME, name)}{gap}/ {rule}" for name, rule in named)

    rest = rules.optional(SPACE + calls.ending)
    if calls.separators and constraint.is_parallel:
        rest = f"{any_call(SPACE + any_of(calls.separators))}* {rest}"
    if form.answer_opening and form.answer_closings:  # Kimi K3 writes an empty answer first
        empty = f"({form.answer_forms[0]}{_closing(form)})?"
        leads = {entry: lead + empty for entry, lead in leads.items()}
    heads = [opening.whole for opening in calls.openings]
    for entry, lead in (leads | {Entry.CALLS: ""}).items():
        if all(head.startswith(r"\{") for head in heads):  # an answer may begin with a brace too
            first = any_call(any_of(head[2:] for head in heads))
            yield entry, f'{rules.optional(lead or _LEAD)} "{{" {first} {rest}'
        else:
            yield entry, f"{any_call(lead.replace(_LEAD, GAP) + any_of(heads))} {rest}"
