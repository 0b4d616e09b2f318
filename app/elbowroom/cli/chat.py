"""`elbowroom chat`: one reply, or a chat in the terminal."""

import sys
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import typer

from elbowroom.chat.context_limits import bounded
from elbowroom.chat.events import Done, Generated, Prompted
from elbowroom.cli.options import (
    JsonOption,
    ModelArgument,
    PresetOption,
    cancel_on_interrupt,
    model_and_values,
    with_settings,
)
from elbowroom.cli.output import note, progress_display, show, show_json
from elbowroom.cli.prompt_input import read_lines, read_prompt
from elbowroom.diagnostics.report import EngineFailure
from elbowroom.errors import BadValue, Cancelled, UserError
from elbowroom.planning.plan import Plan
from elbowroom.progress import Progress
from elbowroom.runtime import Runtime
from elbowroom.runtime.model_pool import Event, check_can_chat
from elbowroom.settings import ChatSettings, LoadSettings, ModelSpec

if TYPE_CHECKING:
    from elbowroom.chat.history import Recorder


@with_settings(LoadSettings, ChatSettings)
def chat(
    invocation: typer.Context,
    model: ModelArgument,
    prompt: Annotated[
        str | None,
        typer.Argument(metavar="[PROMPT]", help="`-` reads standard input. None: interactive."),
    ] = None,
    preset: PresetOption = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="NAME", help="Continue this saved chat, or start it.")
    ] = None,
    json: JsonOption = False,
    **options: Any,
) -> None:
    """Stream a reply, or chat in the terminal."""
    from elbowroom.chat.conversation import Conversation
    from elbowroom.chat.history import History

    runtime: Runtime = invocation.obj
    if sys.stdin is None and prompt in (None, "-"):
        raise BadValue("Standard input is closed.", "Give the prompt as an argument.")
    message = None if prompt is None else read_prompt(prompt)
    path, values = model_and_values(model, preset, options)
    terminal = _Terminal(runtime, ModelSpec(path, LoadSettings.of(values)), json)
    history = invocation.with_resource(History(in_memory=conversation is None))
    settings, replaces = ChatSettings.of(values), options["system"] is not None
    title = "Unsaved" if conversation is None else conversation

    def say(text: str) -> Done:
        rules, info = Conversation(history), runtime.planner.describe(path)
        if len(text) > 1_000_000:  # storing and indexing it first would take seconds
            context = runtime.planner.plan(terminal.spec).accepted().config.context
            bounded(rules.prefill_request(text, settings, (), None), context, info.trained_context)
        with rules.send(title, text, info.name, settings, replace_system=replaces) as recorder:
            recorder.finish(done := terminal.answer(recorder))
        if conversation is not None:
            history.tidy()
        return done

    if message is not None:
        if say(message).finish == "cancelled":
            raise Cancelled
        return
    check_can_chat(runtime.planner.describe(path))
    runtime.planner.plan(terminal.spec).accepted()
    for line in read_lines():
        try:
            say(line)
        except UserError as error:
            if not sys.stdin.isatty():
                raise
            note(error.report.text() if isinstance(error, EngineFailure) else str(error))


@dataclass
class _Terminal:
    runtime: Runtime
    spec: ModelSpec
    json: bool
    _noted: set[str] = field(default_factory=set)

    def answer(self, recorder: "Recorder") -> Done:
        with ExitStack() as waiting, cancel_on_interrupt() as cancel:
            on_progress = waiting.enter_context(progress_display())
            line_is_open = False

            def on_event(event: Event) -> None:
                nonlocal line_is_open
                recorder.feed(event)
                if isinstance(event, Progress):
                    on_progress(event)
                elif isinstance(event, Plan):
                    self._note_once(event.machine.gpu_note)
                elif isinstance(event, Prompted):
                    self._note_once(*event.notes, _left_out(event.messages_left_out))
                elif isinstance(event, Generated):
                    waiting.close()
                    line_is_open = line_is_open or bool(event.text)
                    self._show(event)

            try:
                generation = self.runtime.scheduler.submit(self.spec, recorder.request, cancel)
                done = generation.stream(on_event)
            finally:
                if line_is_open and not self.json:
                    show("")
        if self.json:
            show_json({"event": "done", **asdict(done)}, indent=None)
        elif done.finish == "length":
            note("The reply reached its longest length, or the end of the context.")
        return done

    def _show(self, event: Generated) -> None:
        if sample := self.runtime.pool.sample():
            self._note_once(sample.warning)
        if self.json:
            for name, text in (("reasoning", event.reasoning), ("text", event.text)):
                if text:
                    show_json({"event": name, "text": text}, indent=None)
        else:
            note(event.reasoning, end="")
            show(event.text, end="")

    def _note_once(self, *notes: str) -> None:
        for text in filter(None, notes):
            # Figures change from one sample to the next; the news does not.
            gist = "".join(filter(str.isalpha, text))
            if gist not in self._noted:
                self._noted.add(gist)
                note(text)


def _left_out(count: int) -> str:
    return f"The context is full: the oldest {count} messages are left out." if count else ""
