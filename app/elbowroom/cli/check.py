"""`elbowroom check`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from elbowroom.cli.options import (
    JsonOption,
    PresetOption,
    cancel_on_interrupt,
    given_values,
    model_and_values,
    with_settings,
)
from elbowroom.cli.output import progress_display, show, show_json
from elbowroom.errors import Cancelled, UserError
from elbowroom.runtime import Runtime
from elbowroom.settings import LoadSettings


@with_settings(LoadSettings)
def check(
    invocation: typer.Context,
    model: Annotated[
        str | None,
        typer.Argument(metavar="[MODEL]", help="Also verify this model's file and its logits."),
    ] = None,
    iterations: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Runs of each test on each device. Left out: about 20 s."
        ),
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            dir_okay=False,
            help="Also save the report: JSON in a .json file, else text.",
        ),
    ] = None,
    preset: PresetOption = None,
    json: JsonOption = False,
    **options: Any,
) -> None:
    """Test each device's memory and arithmetic, to tell a bad device from a bad model."""
    from elbowroom.hardware_check import export as report
    from elbowroom.hardware_check.results import DeviceStatus
    from elbowroom.hardware_check.run import check_hardware

    runtime: Runtime = invocation.obj
    path, values = None, given_values(preset, options)
    if model is not None:
        path, values = model_and_values(model, preset, options)
    with progress_display() as on_progress, cancel_on_interrupt() as cancel:
        result = check_hardware(
            runtime,
            path,
            LoadSettings.of(values),
            iterations,
            lambda progress, _: on_progress(progress),
            cancel,
        )
    try:
        if json:
            show_json(report.report_json(result))
        else:
            show(report.report_text(result))
    finally:
        if export:
            report.save_report(result, export)
    if result.cancelled and result.status is not DeviceStatus.FAULTY:
        raise Cancelled
    if result.status is not DeviceStatus.PASSED:
        raise UserError(*report.cause_and_advice(result))
