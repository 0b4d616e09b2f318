"""Which settings apply to a model on a machine, and what the automatic ones come to."""

from elbowroom.models.gguf.info import ModelInfo
from elbowroom.planning.plan import Plan
from elbowroom.planning.tier_placement import has_choice
from elbowroom.settings import SETTINGS, LoadSettings, sampler_defaults


def applies(name: str, info: ModelInfo | None, plan: Plan | None) -> bool:
    has_gpu = bool(plan and plan.machine.gpus)
    match name:
        case "gpu_layers":
            return has_gpu
        case "cpu_experts":
            return has_gpu and bool(info and info.experts)
        case "memory_tiers":
            return bool(plan and has_choice(plan.machine))
        case "reasoning":
            return bool(info and info.can_switch_reasoning)
    return True


def resolved(name: str, info: ModelInfo | None, plan: Plan | None) -> object:
    """None if it is not known."""
    if name in LoadSettings.declared():
        return getattr(plan.settings, name) if plan and getattr(plan.asked, name) is None else None
    setting = SETTINGS[name]
    value = sampler_defaults(info.sampling if info else ())[name]
    if value is None:
        return None
    # Model files hold 32-bit floats, in which 0.7 reads 0.699999988.
    return int(value) if setting.form == "integer" else round(value, 6)
