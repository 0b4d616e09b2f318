"""The ways in which people name a model on a hub: a repository, a link, a catalogue name."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote

from elbowroom.errors import BadValue
from elbowroom.models.hub.access_token import hub_endpoint
from elbowroom.models.hub.catalogue import catalogue

_NAME = r"\w(?:[\w.-]{0,94}\w)?"
_REFERENCE = re.compile(
    rf"(?P<repository>{_NAME}/{_NAME})"
    r"(?:\s*:\s*(?P<quantisation>[^?#]+)"
    r"|/(?:tree|blob|resolve)/(?P<revision>[^/?#]+)(?:/(?P<linked>[^?#]*))?"
    r"|/(?P<file>[^?#]+\.gguf)"
    r"|/[^?#]*)?"
    r"(?:\?(?P<query>[^#]*))?(?:#.*)?",
    re.ASCII | re.I,
)


@dataclass(frozen=True)
class Reference:
    repository: str
    wanted: str = ""  # a quantisation, a file or a folder; empty for the best one
    revision: str = "main"


def parse_reference(text: str) -> Reference:
    typed = text.strip().strip("\"'<>")
    name, _, quantisation = typed.partition(":")
    for entry in catalogue():
        if name.strip().casefold() == entry.name:
            return Reference(entry.repository, quantisation.strip() or entry.file)
    own_hub = re.escape(hub_endpoint().partition("://")[2])
    hub = rf"^(hf://|(https?://)?((www\.)?(huggingface|hf)\.co|{own_hub})/)"
    rest = re.sub(hub, "", typed, flags=re.I)
    if re.match(r"https?://", rest, re.I):
        raise BadValue(
            f"{typed[:200]} is not a link to {hub_endpoint()}.",
            "Set HF_ENDPOINT to use another hub, or download the file and open it.",
        )
    if not (match := _REFERENCE.fullmatch(rest)):
        raise BadValue(
            f"{typed[:200]!r} is not a repository, a link or a name from the catalogue.",
            "Write OWNER/NAME or OWNER/NAME:Q4_K_M. `elbowroom models search` shows the catalogue.",
        )
    shown = parse_qs(match["query"] or "").get("show_file_info", [""])[0]
    path = unquote(match["linked"] or match["file"] or "").strip("/")
    wanted = (match["quantisation"] or shown or path).strip()
    return Reference(
        match["repository"],
        "" if wanted.lower() == "latest" else wanted,
        unquote(match["revision"] or "main"),
    )
