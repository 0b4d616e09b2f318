"""The models in one repository: its GGUF files, with shards taken together."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from elbowroom.errors import UserError
from elbowroom.models.gguf.file_names import (
    first_shard_name,
    is_model_name,
    model_stem,
    quantisation_in,
    shard_names,
)


@dataclass(frozen=True)
class RemoteFile:
    repository: str
    revision: str
    name: str  # its path in the repository
    size: int
    checksum: str  # SHA-256; Git's SHA-1 for a small file; "" where the hub withholds it


@dataclass(frozen=True)
class HubModel:
    """Its texts come from the hub, so they must be shown as plain text."""

    repository: str
    revision: str
    label: str  # the quantisation, or the file where that does not tell it from the others
    names: tuple[str, ...]  # each shard's path in the repository
    size: int

    @property
    def title(self) -> str:
        return model_stem(PurePosixPath(self.names[0]).name)

    @property
    def quantisation(self) -> str:
        return quantisation_in(self.names[0])


def models_among(repository: str, files: Sequence[RemoteFile]) -> list[HubModel]:
    """The smallest first. Raises `UserError` if there are none."""
    sizes = {file.name: file.size for file in files}
    offers = []
    for file in files:
        if is_model_name(PurePosixPath(file.name).name) and file.name == first_shard_name(
            file.name
        ):
            names = tuple(shard_names(file.name))
            if all(name in sizes for name in names):
                size = sum(sizes[name] for name in names)
                offers.append(HubModel(repository, file.revision, "", names, size))
    if not offers:
        raise UserError(
            f"{repository} holds no whole GGUF model.",
            f"Search for {repository.partition('/')[2]} to find a repository that does.",
        )
    counts = Counter(["", *(offer.quantisation for offer in offers)])
    return [
        replace(
            offer,
            label=offer.quantisation
            if counts[offer.quantisation] == 1
            else model_stem(offer.names[0]),
        )
        for offer in sorted(offers, key=lambda offer: (offer.size, offer.names))
    ]


def matching(offers: Sequence[HubModel], wanted: str) -> list[HubModel]:
    """Those that a quantisation, a file or a folder names. Raises `UserError` if none."""
    text = first_shard_name(wanted).casefold()
    tests: tuple[Callable[[HubModel], bool], ...] = (
        lambda offer: text in ("", offer.names[0].casefold(), offer.label.casefold()),
        lambda offer: model_stem(text) in (offer.title.casefold(), offer.quantisation.casefold()),
        lambda offer: offer.quantisation.casefold() == f"ud-{text}",
        lambda offer: offer.names[0].casefold().startswith(f"{text}/"),
    )
    for test in tests:
        if found := list(filter(test, offers)):
            return found
    raise UserError(
        f"{offers[0].repository} has no model called {wanted}.", f"It has {labels(offers)}."
    )


def labels(offers: Sequence[HubModel]) -> str:
    return ", ".join(offer.label for offer in offers[:40]) + (" and more" if offers[40:] else "")
