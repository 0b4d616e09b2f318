"""What a plan says about the tiers of system memory."""

from collections.abc import Iterator

from elbowroom.buffers import BufferKind, bytes_by_kind
from elbowroom.devices.machine import Machine
from elbowroom.planning.limits import Checked
from elbowroom.planning.tier_placement import has_choice, stays_near, wanted_mode
from elbowroom.settings import PlacementMode
from elbowroom.sizes import format_size


def forbidden(reason: str) -> str:
    return (
        f"The system forbids placing memory ({reason}), so the model goes wherever the system "
        "puts it. A container allows it with the capability SYS_NICE."
    )


def tier_notes(machine: Machine, asked: PlacementMode | None, best: Checked) -> Iterator[str]:
    yield from machine.tier_notes
    if wanted_mode(machine, asked, best.footprint.uses_processor) != best.mode:
        yield forbidden(machine.policy_refusal)
    elif asked not in (None, "off") and not has_choice(machine):
        yield "System memory has no tiers here, so the setting for them changes nothing."
    elif not asked and machine.inherited_policy and has_choice(machine):
        yield f"Memory follows the policy that was set at the start, {machine.inherited_policy}."
    if best.mode == "spill" and best.fits:
        yield from _spills(best)
    if stays_near(best.mode) and (cores := machine.near_cores):
        if best.config.threads <= cores:
            yield "The threads stay on one socket, near their memory. Interleaving uses them all."
        else:
            yield f"One socket has {cores} cores, so some threads are far from their memory."


def _spills(best: Checked) -> Iterator[str]:
    for pool in best.tiers[1:]:
        sizes = bytes_by_kind(pool.buffers)
        kinds = (kind for kind in (BufferKind.WEIGHTS, BufferKind.CACHE) if sizes[kind])
        if parts := " and ".join(f"{format_size(sizes[kind])} of {kind}" for kind in kinds):
            name = pool.label.lower() if pool.label[1:].islower() else pool.label  # not "ddr"
            yield f"The fastest memory is full, which leaves {parts} in {name}."
