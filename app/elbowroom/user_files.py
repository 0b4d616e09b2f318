"""Reading the files that the user hands over, and decoding all text that comes in as bytes."""

import json
import locale
import stat
from dataclasses import dataclass, replace
from pathlib import Path

from elbowroom.errors import UserError
from elbowroom.plain_text import normalised
from elbowroom.sizes import format_size

# Coloured logs and some tables hold these control codes, for which chardet would call them binary.
_CONTROL_CODES = b"\x01\a\b\x0e\x0f\x1a\x1b\x1c\x1d\x1e\x1f"
_AS_SPACES = bytes.maketrans(_CONTROL_CODES, b" " * len(_CONTROL_CODES))
# chardet often takes a Western table for one of these, and reads £3 as Ł3 or café as Greek.
# So each is a candidate only where it is the system's own code page.
_REGIONAL = ("cp874", "cp949", "cp950", "cp1250", "cp1251", *(f"cp{n}" for n in range(1253, 1259)))
_NEVER = ("shift_jis_2004", "tis-620", "koi8-r", "koi8-u")  # the code pages serve better
# Python's names, as editors give them. UTF-8 goes without saying.
_LABELS = {"ascii": "", "utf-8": "", "utf-8-sig": "", "cp932": "Shift-JIS"}


@dataclass(frozen=True)
class Decoded:
    text: str
    encoding: str  # to show to the user, since it is a guess; "" for UTF-8

    def note(self, source: object) -> str:
        return f"{source} was read as {self.encoding}." if self.encoding else ""


def decode(content: bytes, source: object) -> Decoded:
    """Text in whichever encoding chardet finds. `source` names it in errors."""
    import chardet

    codec = chardet.detect(
        content.translate(_AS_SPACES),
        max_bytes=len(content) + 1,
        # Rarer encodings are more often a wrong guess than a right one.
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings={*_REGIONAL, *_NEVER} - {locale.getencoding()},
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    advice = "If it is text, save it as UTF-8."
    try:
        if codec is None or "\0" in (text := content.decode(codec)):
            raise UserError(f"{source} is binary, or text in an unknown encoding.", advice)
    except UnicodeDecodeError as error:
        raise UserError(
            f"{source} is not valid {error.encoding.upper()} at byte {error.start + 1:,}.", advice
        ) from None
    return Decoded(text, _LABELS.get(codec, codec.upper().replace("CP125", "Windows-125")))


def json_fault(error: Exception) -> str:
    """Quotes the place, since Python's own words seldom say what someone typed wrongly."""
    if not isinstance(error, json.JSONDecodeError) or not error.doc.strip():
        return f"{error}."
    return (
        f"{error.msg} in line {error.lineno}, at {error.doc[error.pos :][:20]!r}. "
        "JSON has no comments, no code fences, and no comma after the last item."
    )


def read_limited(path: Path, limit: int) -> bytes:
    """The file's content. One of more than `limit` bytes is refused without being read."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise UserError(f"{path} is a folder.", "Choose a file inside it.")
        if not stat.S_ISREG(status.st_mode):
            raise UserError(f"{path} is a device or a pipe.", "Choose an ordinary file.")
        if status.st_size > limit:
            raise UserError(
                f"{path.name} is too large: {format_size(status.st_size)}.",
                f"The limit is {format_size(limit)}.",
            )
        return path.read_bytes()
    except FileNotFoundError:
        raise UserError(f"{path} does not exist.") from None
    except PermissionError:
        raise UserError(f"You do not have permission to read {path}.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None


def read_text(path: Path, limit: int) -> Decoded:
    decoded = decode(read_limited(path, limit), path.name)
    return replace(decoded, text=normalised(decoded.text))
