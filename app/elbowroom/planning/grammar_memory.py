"""The memory of the grammar matcher, which is planned when a schema first needs it."""

from dataclasses import replace

from elbowroom.buffers import CPU, Buffer, BufferKind, merged
from elbowroom.models.gguf.info import ModelInfo
from elbowroom.planning.footprint import Footprint
from elbowroom.planning.limits import check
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
    checked = check(plan.config, with_grammar(loaded, plan.model), plan.machine, plan.asked)
    return replace(plan, **vars(replace(checked, notes=plan.notes))) if checked.fits else None
