"""Carry out each kind of request."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elbowroom.diagnostics.evidence import Stage, Step
from elbowroom.engine import messages
from elbowroom.engine.check_messages import CheckRequest
from elbowroom.engine.worker import gpus, process
from elbowroom.engine.worker.check.requests import Checks
from elbowroom.engine.worker.dry_run import DryRuns
from elbowroom.engine.worker.header import read_header
from elbowroom.engine.worker.huge_pages import huge_pages
from elbowroom.engine.worker.log import EngineLog
from elbowroom.engine.worker.model import Model, shares, used_remotes
from elbowroom.engine.worker.pace import measure_pace
from elbowroom.engine.worker.placing import Placer
from elbowroom.engine.worker.sequence import Sequence
from elbowroom.engine.worker.sharing import share
from elbowroom.engine.worker.status import Status
from elbowroom.engine.worker.tokenizer import Tokenizer
from elbowroom.models.identity import fingerprint
from elbowroom.progress import Cancel, Progress

if TYPE_CHECKING:
    from elbowroom.engine.worker.replying import Replier

_TIMING_PATIENCE_S = 60  # a GPU's driver may compile its kernels first


class Engine:
    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send
        self._log = EngineLog()
        self._checks = Checks(send)
        self._dry_runs: DryRuns | None = None
        self._status: Status | None = None
        self._replier: Replier | None = None
        self._unsaved_chat: int | None = None
        self._for_life = ExitStack()
        gpus.start(send)

    def handle(self, request: messages.Request[Any], cancel: Cancel) -> object:
        match request:
            case messages.ReadGpus(remote):
                return gpus.remote_gpus(remote, self._send) if remote else gpus.local_gpus()
            case messages.Describe(path):
                self._send(Stage(Step.CHECKING))
                return read_header(path, self._log).info
            case messages.Measure():
                dry_runs = self._of(request.path)
                reads = dry_runs.header.reads.under(request.layout, dry_runs.header.info.layers)
                return replace(dry_runs.measure(request), reads=reads)
            case messages.CountTokens(path, text):
                return Tokenizer(self._of(path).on_processor().vocabulary).count(text)
            case messages.CountPrompt(path, question, context):
                from elbowroom.engine.worker.templates import count_prompt  # needs Jinja

                dry_runs = self._of(path)
                tokenizer = Tokenizer(dry_runs.on_processor().vocabulary)
                template = dry_runs.header.template
                return count_prompt(template, tokenizer, question, context, self._send)
            case messages.TryTemplate(path):
                from elbowroom.engine.worker.templates import try_template  # needs Jinja

                return try_template(self._of(path).header.template, self._send)
            case messages.Load():
                return self._load(request)
            case messages.TimeDevice():
                from elbowroom.engine.worker.probe import time_device  # seldom needed

                self._send(Stage(Step.CHECKING, _TIMING_PATIENCE_S))
                return time_device(request)
            case messages.Reply(question) if self._replier:
                done = self._replier.reply(question, cancel)
                self._unsaved_chat = question.chat
                return done
            case messages.ReadAhead(question) if self._replier:
                self._replier.read_ahead(question, cancel)
                return len(self._replier.sequence.tokens)
            case messages.TimeWork() if self._replier:
                return measure_pace(self._replier.sequence, self._replier.tokenizer.size, cancel)
            case messages.Import(folder, target):
                from elbowroom.engine.worker.importing import import_safetensors  # needs NumPy

                self._send(Stage(Step.CONVERTING))
                import_safetensors(folder, target, self._log, self._send)
            case messages.Share():
                self._send(Stage(Step.SHARING))
                share(request, self._log, self._send)
            case CheckRequest():
                return self._checks.handle(request, self._replier, cancel)
            case _:
                raise TypeError(f"{type(request).__name__} was not expected")
        return None

    @property
    def next_step(self) -> Step:
        return Step.IDLE if self._unsaved_chat is None else Step.SAVING

    def after_answer(self) -> None:
        """Work that nobody should have to wait for."""
        chat, self._unsaved_chat = self._unsaved_chat, None
        if self._replier and chat is not None:
            self._replier.states.save(chat)
            self._send(Stage(Step.IDLE))

    def report_failure(self) -> None:
        if self._status:
            self._status.failed()

    def _of(self, path: Path) -> DryRuns:
        """The supervisor starts another worker for another model."""
        self._send(Stage(Step.CHECKING))
        if self._dry_runs is None:
            self._dry_runs = DryRuns(read_header(path, self._log), self._log, self._send)
        return self._dry_runs

    def _load(self, request: messages.Load) -> str:
        # Imported here so that planning does not wait for the template engine.
        from elbowroom.engine.worker.replying import Replier

        dry_runs, layout = self._of(request.path), request.layout
        dry_runs.close()
        remotes = used_remotes(layout, request.gpus, frozenset())
        self._for_life.enter_context(gpus.connected(remotes, self._send))
        if layout.huge_pages:
            self._for_life.enter_context(huge_pages())
        placed = shares(layout, request.gpus, frozenset())
        placer = Placer(request.placement)
        self._for_life.enter_context(placer.placing(tuple(share.device for share in placed)))
        status = self._status = Status(placed, remotes, self._log, self._send)
        status.enter(Step.WEIGHTS)
        if remotes:
            gpus.watch_links(is_uploading=True)
        reported = -1.0

        def on_progress(fraction: float) -> None:
            nonlocal reported
            if reported < 0:
                status.weights_allocated()
            if fraction - reported >= 0.01 or remotes:
                reported = fraction
                self._send(Progress("Loading the model", fraction, 1))

        version = fingerprint(request.path)  # first, as the file may be replaced while it is read
        model = Model(request.path, placed, layout.cpu_experts, self._log, on_progress)
        if remotes:
            gpus.watch_links(is_uploading=False)
        process.trim()
        status.enter(Step.CONTEXT)
        header = dry_runs.header
        sequence = Sequence(model, layout, request.grow_cache and not header.has_long_rope, status)
        if header.info.can_chat:
            status.enter(Step.READING)
            status.token_s = sequence.warm_up()
            self._replier = Replier(header, model, version, layout, sequence, status, self._send)
        placer.settle()
        return placer.refusal
