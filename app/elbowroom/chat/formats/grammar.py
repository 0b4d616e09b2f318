"""Write the grammar, in llguidance's Lark syntax, that holds a reply to its schema or tools.

Only the matcher's process imports this module.
"""

import json
import re

from elbowroom.chat.formats.argument_grammar import ArgumentGrammar, Rules
from elbowroom.chat.formats.call_format import NAME, CallFormat, Tags
from elbowroom.chat.formats.constraint import Constraint, Entry
from elbowroom.chat.formats.markers import CODE, GAP, SPACE, any_of, exactly, loosely
from elbowroom.chat.formats.scanner import FENCE

_JSON_OPTIONS = {
    "whitespace_pattern": r" |\n[ \t]{0,40}",  # or a model could write spaces without end
    # With \u, a declared property could be spelt another way and escape its schema.
    "json_allowed_escapes": 'nrbtf\\"',
}
_LEAD = r"[ \n]{0,2}"


def grammar_for(constraint: Constraint) -> str:
    """Raises `BadSchema` for a strict tool that cannot be enforced."""
    form, rules, grammars = constraint.form, Rules(), []
    header = f"({loosely(form.header)}{_LEAD})?" if form.header else ""
    closings = any_of(map(loosely, (*form.answer_closings, form.reasoning.closing)))
    entries: dict[Entry, list[str]] = {entry: [] for entry in Entry}
    # A model may close reasoning that it never opened, or an answer that the prompt did.
    is_closable = constraint.is_in_answer or constraint.may_reason
    leads = {
        Entry.START: _LEAD + f"({closings}{_LEAD}{header})?" * is_closable,
        Entry.AFTER_REASONING: _LEAD + header,
    }
    if constraint.may_reason:
        entries[Entry.START].append(rf"/{_LEAD}{form.reasoning_forms[0]}[^\x01<\[]*/")
    if constraint.schema:
        schema = json.loads(constraint.schema) | {"x-guidance": _JSON_OPTIONS}
        grammars.append({"name": "value", "json_schema": schema})
        opening = f"({form.answer_forms[0]}{_LEAD})" if form.answer_forms else ""
        opening += "?" * bool(opening and (constraint.is_in_answer or not form.answer_opening))
        opening += f"({FENCE}{_LEAD})?" * constraint.may_fence
        after = any_of([r"\n{1,2}", r"\n`{1,3}", *map(exactly, re.findall(CODE, form.ending)[:1])])
        value = "@value" + f" /{after}/?" * constraint.may_fence
        for entry, lead in leads.items():
            entries[entry].append(f"{rules.optional(lead + opening)} {value}")
        entries[Entry.ANSWER].append(f"{rules.optional(_LEAD)} {value}")
    if constraint.calls and constraint.tools:
        openings = _calls(constraint, constraint.calls, rules)
        if form.answer_opening and form.answer_closings and not constraint.schema:
            empty_answer = f"({form.answer_forms[0]}{closings}{_LEAD}{header})?"  # as in Kimi K3
            leads = {entry: lead + empty_answer for entry, lead in leads.items()}
        for entry, lead in (leads | {Entry.CALLS: ""}).items():
            spaced = lead.replace(_LEAD, GAP)
            entries[entry] += [f"/{spaced}{head}/ {rest}" for head, rest in openings]
    start = " | ".join(f'"{entry}" ({" | ".join(each)})' for entry, each in entries.items() if each)
    return json.dumps({"grammars": [{"lark_grammar": rules.text(start)}, *grammars]})


def _calls(constraint: Constraint, form: CallFormat, rules: Rules) -> list[tuple[str, str]]:
    """For each tool, what comes before its arguments in a first call, and the rule for the rest."""
    gap = "" if isinstance(form.arguments, Tags) else GAP
    arguments = {
        exactly(tool.name): ArgumentGrammar(rules, tool, form.arguments).rule()
        for tool in constraint.tools
    }
    rest = rules.optional(SPACE + form.ending)
    if form.separators and constraint.is_parallel:
        separator = any_of(form.separators)
        later = [
            f"/{SPACE}{separator.replace(NAME, name)}{gap}/ {rule}"
            for name, rule in arguments.items()
        ]
        rest = f"{rules.rule(later)}* {rest}"
    head = any_of(opening.whole for opening in form.openings) + gap
    return [(head.replace(NAME, name), f"{rule} {rest}") for name, rule in arguments.items()]
