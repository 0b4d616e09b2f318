"""Byte counts as people read and type them."""

import re

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40

_SIZE = re.compile(r"(?P<number>[\d.,]+)\s*(?:(?P<prefix>[kmgt])(?P<binary>i)?)?(?P<bytes>b)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def parse_size(text: str) -> int:
    """`GB` is decimal. `GiB` and a bare `g` are binary, as in Docker and Java."""
    unreadable = ValueError(f"{text!r} is not a size such as 800MiB, 6 GB or 1.5g")
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise unreadable
    digits = match["number"]
    try:
        number = float(digits.replace(",", "" if _THOUSANDS.fullmatch(digits) else "."))
        base: int = 1000 if match["bytes"] and not match["binary"] else 1024
        return round(number * float(base ** " kmgt".index(match["prefix"] or " ")))
    except (ValueError, OverflowError):
        raise unreadable from None


def format_size(size: float) -> str:
    for unit, name in ((TIB, "TiB"), (GIB, "GiB")):
        if abs(size) >= unit:
            return f"{size / unit:,.{1 if abs(size) >= 10 * unit else 2}f} {name}"
    if abs(size) >= MIB:
        return f"{size / MIB:,.{0 if abs(size) >= 10 * MIB else 1}f} MiB"
    return f"{size / KIB:.0f} KiB" if abs(size) >= KIB else f"{size:.0f} B"
