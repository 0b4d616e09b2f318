"""`elbowroom devices` and `elbowroom share`."""

from typing import Annotated

import typer

from elbowroom.cli.options import JsonOption, cancel_on_interrupt, typed_values
from elbowroom.cli.output import note, show, show_json
from elbowroom.devices.machine import Gpu, gpu_device
from elbowroom.devices.machine_files import machine_json
from elbowroom.runner import Runner
from elbowroom.settings import SETTINGS
from elbowroom.sizes import format_size

_LOOPBACK = "127.0.0.1"


def devices(
    invocation: typer.Context,
    remote: Annotated[
        list[str] | None, typer.Option(metavar="HOST:PORT", help=SETTINGS["remote"].help)
    ] = None,
    json: JsonOption = False,
) -> None:
    """Show this machine's memory and GPUs. The JSON is a machine file."""
    runner: Runner = invocation.obj
    machine = runner.machine(typed_values({"remote": remote}).get("remote", ()))
    if json:
        show_json(machine_json(machine))
        return
    limit = machine.process_limit_bytes
    show(
        f"System memory: {format_size(machine.available_bytes)} available of "
        f"{format_size(machine.memory_bytes)}"
        + (f", process limit {format_size(limit)}" if limit else "")
    )
    for index, gpu in enumerate(machine.gpus):
        show(f"{gpu_device(index)}: {_gpu_line(gpu)}")
    if not machine.gpus:
        show("No GPU that this engine can use.")


def share(
    invocation: typer.Context,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 50052,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The IPv4 address to listen on.")
    ] = _LOOPBACK,
) -> None:
    """Lend this machine's GPUs, or else its processor, to another Elbowroom."""
    runner: Runner = invocation.obj
    host = _LOOPBACK if host == "localhost" else host
    (address,) = typed_values({"remote": [f"{host}:{port}"]})["remote"]
    if not host.startswith("127."):
        note("Anyone who can reach this port can run code here. An SSH tunnel is safer.")
    with cancel_on_interrupt() as cancel:
        runner.share(address, lambda ready: note(f"{ready.label}. Ctrl+C stops."), cancel)


def _gpu_line(gpu: Gpu) -> str:
    parts = [
        f"{gpu.name} ({gpu.backend})",
        f"{format_size(gpu.free_bytes)} free of {format_size(gpu.total_bytes)}",
    ]
    if gpu.max_buffer_bytes:
        parts.append(f"largest buffer {format_size(gpu.max_buffer_bytes)}")
    if gpu.unified:
        parts.append("shares system memory")
    return ", ".join(parts)
