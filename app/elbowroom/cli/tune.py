"""`elbowroom tune`."""

from typing import Any

import typer

from elbowroom.cli.options import (
    ModelArgument,
    PresetOption,
    cancel_on_interrupt,
    model_and_values,
    with_settings,
)
from elbowroom.cli.output import progress_display, show
from elbowroom.runtime import Runtime
from elbowroom.settings import LoadSettings, ModelSpec


@with_settings(LoadSettings)
def tune(
    invocation: typer.Context, model: ModelArgument, preset: PresetOption = None, **options: Any
) -> None:
    """Find the fastest settings for this model on this machine, and keep them."""
    from elbowroom.runtime import tuning

    runtime: Runtime = invocation.obj
    path, values = model_and_values(model, preset, options)
    with progress_display() as on_progress, cancel_on_interrupt() as cancel:
        result = tuning.tune(runtime, ModelSpec(path, LoadSettings.of(values)), on_progress, cancel)
    show(f"The wait for {tuning.WORK_TOKENS:,} prompt tokens and as many generated:")
    for trial in result.trials:
        mark = "*" if trial is result.best else " "
        show(f"{mark} {trial.wait_s:7.1f} s  {tuning.in_words(trial.values)}")
    show(result.summary)
