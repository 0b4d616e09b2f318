"""`elbowroom models pull`: show the fit, then download."""

from typing import TYPE_CHECKING, Annotated

import typer

from elbowroom.cli.options import find_model, is_starter
from elbowroom.cli.output import DOES_NOT_FIT, FAILED, note, progress_display, show, show_table
from elbowroom.errors import UserError
from elbowroom.progress import Cancel
from elbowroom.runtime import Runtime
from elbowroom.settings import LoadSettings, ModelSpec
from elbowroom.sizes import format_size

if TYPE_CHECKING:
    from elbowroom.models.hub.repository_models import HubModel


def pull(
    invocation: typer.Context,
    model: Annotated[
        str,
        typer.Argument(
            metavar="REPO[:QUANT]", help="Or a link, a name from the catalogue, or `starter`."
        ),
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the fit.")] = False,
    anyway: Annotated[
        bool, typer.Option("--anyway", help="Download a model that this machine cannot run.")
    ] = False,
) -> None:
    """Show how a model would fit, then download it. The same command resumes it."""
    from elbowroom.models.hub import pulls
    from elbowroom.models.library.collection import list_models

    if is_starter(model):
        _pull_starter(invocation.obj, dry_run)
        return
    offer = _checked_offer(invocation.obj, model, refuse=not anyway)
    if not dry_run:
        with progress_display() as on_progress:
            path = pulls.pull(offer, on_progress, Cancel())
        names = (found.name for found in list_models().models if found.path == path)
        show(f"Saved {next(names, offer.title)} as {path}")


def _pull_starter(runtime: Runtime, dry_run: bool) -> None:
    from elbowroom.models.hub.starter import STARTER

    show(f"{STARTER.repository}, {format_size(STARTER.download_bytes)}, converted after download.")
    if not dry_run:
        path = find_model("starter", runtime)
        show(f"{runtime.planner.plan(ModelSpec(path)).verdict}.\nSaved starter as {path}")


def _checked_offer(runtime: Runtime, text: str, refuse: bool) -> "HubModel":
    from elbowroom.models.hub.reference import parse_reference
    from elbowroom.models.hub.repository_models import labels, matching
    from elbowroom.planning.recommend import best_offer, usual_offer
    from elbowroom.runtime.hub_preview import RepositoryPreview

    reference, cancel = parse_reference(text), Cancel()
    preview = RepositoryPreview(reference, runtime.planner.machine(), LoadSettings(), cancel)
    offers = matching(preview.offers, reference.wanted)
    if reference.wanted and len(offers) > 1:
        raise UserError(
            f"{len(offers)} models answer to {reference.wanted}.",
            f"Put one of these after the colon: {labels(offers)}.",
        )
    best = best_offer(offers, lambda offer: preview.fit(offer, runtime.planner, cancel))
    chosen = best or usual_offer(offers)
    fit = preview.fit(chosen, runtime.planner, cancel)
    if len(offers) > 1:
        show_table(
            [
                (
                    offer.label,
                    format_size(offer.size),
                    preview.fits[offer].label if offer in preview.fits else "",
                    "best for this machine" if offer == best else "",
                )
                for offer in offers
            ]
        )
    show(f"{chosen.repository}:{chosen.label}, {format_size(chosen.size)}")
    if refuse and fit.is_refusal:
        note(f"{fit.explanation}\nChoose another model, or add --anyway to download this one.")
        raise typer.Exit(DOES_NOT_FIT if fit.kind == "too large" else FAILED)
    show(fit.explanation)
    return chosen
