"""Jobs that take a worker process of their own."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from elbowroom.errors import Cancelled
from elbowroom.ipc import protocol
from elbowroom.ipc.engine_build import EngineBuild, bindings_version
from elbowroom.progress import Cancel, OnProgress
from elbowroom.runtime.supervisor import Worker


def import_safetensors(folder: Path, target: Path, on_progress: OnProgress, cancel: Cancel) -> None:
    """Convert to GGUF and quantise. `target` appears only when whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with Worker(scratch_parent=target.parent) as worker:
        worker.ask(protocol.Import(folder, target), on_progress, cancel)


def serve_rpc(address: str, on_listening: OnProgress, cancel: Cancel) -> None:
    """Share this machine's devices until cancelled."""
    with Worker() as worker, suppress(Cancelled):
        worker.ask(protocol.ServeRpc(address), on_listening, cancel)


def read_build() -> EngineBuild:
    with Worker() as worker:
        worker.ask(protocol.ReadGpus())
    version = f"{worker.build.version} (llama-cpp-python {bindings_version()})"
    return replace(worker.build, version=version)
