"""When two names that people type for a chat or a preset are the same name."""

import unicodedata


def name_key(name: str) -> str:
    """Equal for names that differ only in letter case, spacing or how accents are encoded.

    The history stores these keys, so a change here needs a migration.
    """
    folded = unicodedata.normalize("NFD", " ".join(name.split())).casefold()
    # Turkish has an i with and without a dot in each case, which casefold keeps apart.
    folded = folded.replace("\N{LATIN SMALL LETTER DOTLESS I}", "i").replace("i\u0307", "i")
    return unicodedata.normalize("NFC", folded)
