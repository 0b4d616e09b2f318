"""What publishers say about a GGUF file in its name."""

import re

# Vision projectors, importance matrices and draft heads; then files that are not whole or real.
_NOT_A_MODEL = re.compile(
    r"mmproj|(^|[._-])imatrix\.gguf$|^imatrix|^(mtp|eagle3|dflash)-|^incomplete-|^\.", re.I
)
_QUANTISATION = re.compile(
    r"(?<![a-z0-9])(?:ud-)?(?:[it]?q\d(?:_[a-z0-9]{1,3})*|(?:mx|nv)fp4(?:_moe)?|b?fp?16|fp?32)"
    r"(?![a-z0-9])",
    re.I,
)


def is_model_name(name: str) -> bool:
    if not name.lower().endswith(".gguf"):
        return False
    # In "model-Q4_K_M-imatrix.gguf", the last word only says how the model was made.
    return not _NOT_A_MODEL.search(re.sub(r"(q\d.*)[._-]imatrix", r"\1", name, flags=re.I))


def quantisation_in(name: str) -> str:
    """Such as "Q4_K_M", or "" if the name does not say."""
    found: list[str] = _QUANTISATION.findall(name)
    return found[-1].upper() if found else ""


def nominal_bits(quantisation: str) -> int:
    """Bits for each weight, as the name rounds them; 0 if unknown."""
    digits = re.search(r"\d+", quantisation)
    return int(digits[0]) if digits else 0
