"""A small chat template for each shape of reply, with the tokens of a scripted model."""

from dataclasses import dataclass

from tests.support.scripted import HARMONY, QWEN


@dataclass(frozen=True)
class Family:
    template: str
    tokens: dict


def _chatml(assistant, prompt=""):
    return (
        "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
        + assistant
        + "{% elif m.role == 'tool' %}<tool_response>{{ m.content }}</tool_response>"
        "{% else %}{{ m.content }}{% endif %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n" + prompt + "{% endif %}"
    )


def _calls(each, between=""):
    return (
        "{% for c in m.tool_calls %}{% set f = c.function %}"
        + each
        + f"{{% if not loop.last %}}{between}{{% endif %}}{{% endfor %}}"
    )


def _pairs(each, between=""):
    return (
        "{% for k, v in f.arguments.items() %}"
        + each
        + f"{{% if not loop.last %}}{between}{{% endif %}}{{% endfor %}}"
    )


def _with(*controls):
    plain = [*QWEN["plain"], "<tool_response>", "</tool_response>"]
    return QWEN | {"control": [*QWEN["control"], *controls], "plain": plain}


_THINK = "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
_OBJECT = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}'
_TEXT = _THINK + "{{ m.content }}"
_RAW = "{{ v if v is string else v | tojson }}"
_QUOTED = (
    "{% macro w(v) %}{% if v is string %}<|q|>{{ v }}<|q|>{% elif v is mapping %}{{ '{' }}"
    "{% for k in v %}{{ k }}:{{ w(v[k]) }}{{ ',' * (not loop.last) }}{% endfor %}}"
    "{% elif v is sequence %}[{% for x in v %}{{ w(x) }}{{ ',' * (not loop.last) }}{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
_NESTED = (
    "{% macro w(v) %}{% if v is string %}{{ v }}{% elif v is mapping %}"
    "{% for k in v %}<|n|><{{ k }}>{{ w(v[k]) }}<|n|></{{ k }}>{% endfor %}"
    "{% elif v is sequence %}{% for x in v %}<|n|><item>{{ w(x) }}<|n|></item>{% endfor %}"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)

FAMILIES = {
    "json": Family(
        _chatml(_TEXT + _calls(f"\n<tool_call>\n{_OBJECT}}}\n</tool_call>")),
        _with(),
    ),
    "list": Family(
        _chatml(
            _TEXT
            + "{% if m.tool_calls %}[CALLS]["
            + _calls(
                _OBJECT + ', "id": "{{ c.id }}"}',
                ", ",
            )
            + "]{% endif %}"
        ),
        _with("[CALLS]"),
    ),
    "tags": Family(
        _chatml(
            "<think>\n{{ m.reasoning_content }}\n</think>\n\n{{ m.content }}"
            + _calls(
                "<tool_call>\n<function={{ f.name }}>\n"
                + _pairs("<parameter={{ k }}>\n" + _RAW + "\n</parameter>\n")
                + "</function>\n</tool_call>"
            ),
            "<think>\n",
        ),
        _with(),
    ),
    "typed tags": Family(
        _chatml(
            _TEXT
            + _calls(
                "<|invoke|>{{ f.name }}"
                + _pairs(
                    '<arg key="{{ k }}" text="{{ (v is string) | tojson }}">' + _RAW + "</arg>"
                )
                + "<|called|>"
            )
        ),
        _with("<|invoke|>", "<|called|>"),
    ),
    "nested tags": Family(
        _NESTED
        + _chatml(_TEXT + _calls('<|n|><use name="{{ f.name }}">{{ w(f.arguments) }}<|n|></use>')),
        _with("<|n|>"),
    ),
    "python": Family(
        _chatml(
            _TEXT
            + "{% if m.tool_calls %}<|run|>["
            + _calls("{{ f.name }}(" + _pairs("{{ k }}={{ '%r' % (v,) }}", ", ") + ")", ", ")
            + "]<|ran|>{% endif %}"
        ),
        _with("<|run|>", "<|ran|>"),
    ),
    "bare keys": Family(
        _QUOTED + _chatml(_TEXT + _calls("<|run|>call:{{ f.name }}{{ w(f.arguments) }}<|ran|>")),
        _with("<|run|>", "<|ran|>", "<|q|>"),
    ),
    "blocks": Family(
        "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}"
        "{% if m.reasoning %}<|from|>assistant<|muse|>{{ m.reasoning }}<|over|>{% endif %}"
        "{% if m.content %}<|from|>{{ m.role }}<|say|>{{ m.content }}<|over|>{% endif %}"
        + _calls("<|from|>assistant<|use|>{{ f.name }}<|with|>{{ f.arguments | tojson }}<|over|>")
        + "{% if m.role == 'assistant' %}<|im_end|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|from|>assistant{% endif %}",
        _with(*(f"<|{word}|>" for word in ("from", "muse", "say", "use", "with", "over"))),
    ),
    "harmony": Family(
        "{% if tools %}<|start|>developer<|message|>{{ tools | tojson }}<|end|>{% endif %}"
        "{% for m in messages %}"
        "{% if m.thinking %}<|start|>assistant"
        "<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
        "{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
        "<|start|>assistant to=functions."
        "{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}<|call|>"
        "{% elif m.role == 'assistant' %}"
        "<|start|>assistant<|channel|>final<|message|>{{ m.content }}"
        "{{ '<|return|>' if loop.last else '<|end|>' }}"
        "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant{% endif %}",
        HARMONY,
    ),
    "no tools": Family(
        "{% for m in messages %}"
        "{% if m.role == 'tool' %}{{ raise_exception('No such role') }}{% endif %}"
        "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}",
        _with(),
    ),
}
