"""The memory of the grammar matcher, which is planned when a schema first needs it."""

from dataclasses import replace

from elbowroom.buffers import CPU, Buffer, BufferKind, merged
from elbowroom.models.gguf.info import ModelInfo
from elbowroom.planning.footprint import Footprint
from elbowroom.planning.limits import check, peak_bytes
from elbowroom.planning.plan import Plan
from elbowroom.sizes import MIB

_PROCESS_BYTES = 32 * MIB  # Python, llguidance and an ordinary schema
_TOKEN_BYTES = 600  # for each token of the vocabulary, while its trie is built


def with_grammar(footprint: Footprint, model: ModelInfo) -> Footprint:
    matcher = Buffer(CPU, BufferKind.GRAMMAR, _PROCESS_BYTES + model.vocabulary_size * _TOKEN_BYTES)
    return replace(footprint, buffers=merged((*footprint.buffers, matcher)))


def plan_with_grammar(plan: Plan) -> Plan | None:
    """For a model that is already loaded. None if its plan leaves no room for the matcher."""
    if any(buffer.kind is BufferKind.GRAMMAR for buffer in plan.buffers):
        return plan
    loaded = Footprint(plan.buffers, bool(plan.settings.flash_attention), reads=plan.reads)
    footprint = with_grammar(loaded, plan.model)
    checked = check(plan.config, footprint, plan.machine, plan.asked)
    if not checked.fits:
        return None
    return replace(
        plan,
        buffers=footprint.buffers,
        pools=checked.pools,
        tiers=checked.tiers,
        peak_bytes=peak_bytes(footprint, plan.machine),
        spare_bytes=checked.spare_bytes,
    )
