"""Put a whole plan together: the fit, its notes, and what to change."""

from collections.abc import Iterator
from dataclasses import replace

from elbowroom.buffers import Kind, bytes_by_kind
from elbowroom.devices.machine import gpu_device
from elbowroom.planning.changes import changes
from elbowroom.planning.check import Checked
from elbowroom.planning.fit import Fitter
from elbowroom.planning.placement import placement
from elbowroom.planning.plan import Plan
from elbowroom.planning.pools import peak_bytes
from elbowroom.planning.tier_notes import tier_notes
from elbowroom.sizes import format_size

_SUBJECTS = {Kind.WEIGHTS: "weights are", Kind.CACHE: "cache is", Kind.COMPUTE: "compute memory is"}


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
            huge_pages=layout.huge_pages,
            memory_tiers=best.mode,
        ),
        layout=layout,
        buffers=best.footprint.buffers,
        pools=best.pools,
        tiers=best.tiers,
        placement=placement(fitter.machine, best.mode, layout.threads, best.footprint.buffers),
        reads=best.footprint.reads,
        peak_bytes=peak_bytes(best.footprint, fitter.machine),
        spare_bytes=best.spare_bytes,
        problems=best.problems,
        notes=(
            *filter(None, [fitter.machine.gpu_note]),
            *_model_notes(fitter, best),
            *best.notes,
            *_split_notes(fitter, best),
            *tier_notes(fitter.machine, fitter.asked.memory_tiers, best),
            *notes,
        ),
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
    """For sizes that look too large for one buffer, and are not a problem."""
    footprint = best.footprint
    for index, gpu in enumerate(fitter.machine.gpus):
        device, maximum = gpu_device(index), gpu.max_buffer_bytes
        sizes = bytes_by_kind(best.pools[index].buffers)
        pieces = bytes_by_kind(p for p in footprint.largest_pieces if p.device == device)
        if best.layout.split[index] == fitter.model.layers:
            # People compare the whole file with the maximum; its input table is a buffer apart.
            sizes[Kind.WEIGHTS] = bytes_by_kind(footprint.buffers)[Kind.WEIGHTS]
        for kind, subject in _SUBJECTS.items():
            if maximum and pieces[kind] <= maximum < sizes[kind]:
                yield (
                    f"The {subject} split over several buffers: {format_size(sizes[kind])} in "
                    f"all, and {device} allows {format_size(maximum)} in one."
                )
