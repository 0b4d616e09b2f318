"""Put a whole plan together: the fit, its notes, and what to change."""

from collections.abc import Iterator
from dataclasses import replace

from elbowroom.buffers import Kind
from elbowroom.devices.machine import gpu_device
from elbowroom.planning.changes import changes
from elbowroom.planning.check import Checked
from elbowroom.planning.fit import Fitter
from elbowroom.planning.plan import Plan
from elbowroom.planning.pools import peak_bytes
from elbowroom.sizes import format_size


def make_plan(fitter: Fitter, notes: tuple[str, ...] = ()) -> Plan:
    best = fitter.best()
    layout = best.layout
    return Plan(
        model=fitter.model,
        machine=fitter.machine,
        asked=fitter.asked,
        settings=replace(
            fitter.asked,
            context=layout.context,
            gpu_layers=layout.gpu_layers,
            kv_type=layout.kv_type,
            cpu_experts=layout.cpu_experts,
            flash_attention=best.footprint.flash_attention,
            batch_size=layout.batch_size,
            threads=layout.threads,
        ),
        layout=layout,
        buffers=best.footprint.buffers,
        pools=best.pools,
        peak_bytes=peak_bytes(best.footprint, fitter.machine),
        problems=best.problems,
        notes=(*_model_notes(fitter, best), *_split_notes(fitter, best), *notes),
        changes=() if best.fits else changes(fitter, best),
    )


def _model_notes(fitter: Fitter, best: Checked) -> Iterator[str]:
    model, asked, layout = fitter.model, fitter.asked, best.layout
    if not model.can_chat:
        yield "This model cannot chat: it has no tokenizer, or does not write text."
    if 0 < model.trained_context < layout.context:
        yield (
            f"The model was trained for {model.trained_context:,} tokens. "
            "Replies get worse beyond that."
        )
    if asked.gpu_layers and not fitter.machine.gpus:
        yield "There is no GPU, so every layer runs on the processor."
    if asked.gpu_layers is None and fitter.machine.gpus and layout.gpu_layers < model.layers:
        on_processor = model.layers - layout.gpu_layers
        yield f"{on_processor} of {model.layers} layers run on the processor, which is slower."
    if layout.cpu_experts:
        yield f"The experts of {layout.cpu_experts} layers stay in system memory."
    if layout.threads > fitter.cores:
        yield f"More threads than the {fitter.cores} cores will slow replies a great deal."


def _split_notes(fitter: Fitter, best: Checked) -> Iterator[str]:
    maximums = {gpu_device(i): gpu.max_buffer_bytes for i, gpu in enumerate(fitter.machine.gpus)}
    for piece in best.footprint.largest_pieces:
        maximum = maximums[piece.device]
        if maximum and piece.bytes <= maximum:
            what = {Kind.WEIGHTS: "weights are", Kind.CACHE: "cache is"}.get(piece.kind)
            yield (
                f"The {what or 'compute memory is'} split over several buffers, because "
                f"{piece.device} allows {format_size(maximum)} in one."
            )
