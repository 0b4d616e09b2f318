"""The check's report as text and as JSON."""

import json
import math
import platform
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any

from elbowroom import __version__
from elbowroom.diagnostics.hardware_findings import DeviceTest, Mismatch
from elbowroom.diagnostics.report import without_home
from elbowroom.hardware_check import summary
from elbowroom.hardware_check.results import CheckResult, DeviceResult, DeviceStatus, ModelResult
from elbowroom.hardware_check.summary import advise
from elbowroom.storage import save_export

_VERSION = 1
_WIDTH = 100


def save_report(result: CheckResult, path: Path) -> None:
    is_json = path.suffix.lower() == ".json"
    text = json.dumps(report_json(result), indent=2) if is_json else report_text(result)
    save_export(path, f"{text}\n".encode(errors="replace"))


def cause_and_advice(result: CheckResult) -> tuple[str, str]:
    """For a result that is not clean, in brief."""
    problems = [part.problem for part in (*result.devices, result.model) if part and part.problem]
    problems += [result.engine_note] if result.driver_fault and result.engine_note else []
    return summary.headline(result), "\n".join(dict.fromkeys(advise(result) or problems))


def report_text(result: CheckResult) -> str:
    lines = [*_wrapped(summary.headline(result)), *_wrapped(summary.extent(result))]
    lines += ["", *_heat_map(result)]
    for section in summary.sections(result):
        lines += ["", f"{section.title}: {section.status}", *_points(section.lines)]
    if advice := advise(result):
        lines += ["", "What to do:", *_points(advice)]
    return "\n".join([*lines, "", _software(result)])


def report_json(result: CheckResult) -> dict[str, Any]:
    report = {
        "version": _VERSION,
        "healthy": result.status is DeviceStatus.PASSED,
        "status": result.status,
        "cancelled": result.cancelled,
        "summary": f"{summary.headline(result)} {summary.extent(result)}",
        "seconds": round(result.seconds, 1),
        "devices": list(map(_device_json, result.devices)),
        "model": result.model and _model_json(result.model),
        "advice": advise(result),
        "software": _software(result),
    }
    return dict(_plain(report))


def _software(result: CheckResult) -> str:
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return ", ".join(filter(None, (f"Elbowroom {__version__}", result.engine, system)))


def _heat_map(result: CheckResult) -> list[str]:
    """Tests go down the page, which leaves room for several devices."""
    rows = [["Failures/runs", *(f"{device.device}  " for device in result.devices)]]
    for test in DeviceTest:
        tallies = (device.tests.get(test) for device in result.devices)
        rows.append(
            [test, *(summary.cell(t) + (" !" if t and t.failures else "  ") for t in tallies)]
        )
    first, *widths = (max(map(len, column)) + 2 for column in zip(*rows, strict=True))
    return [
        (name.ljust(first) + "".join(map(str.rjust, cells, widths))).rstrip()
        for name, *cells in rows
    ]


def _points(points: tuple[str, ...] | list[str]) -> list[str]:
    return [line for point in points for line in _wrapped(point, "- ")]


def _wrapped(text: str, mark: str = "") -> list[str]:
    return textwrap.wrap(
        without_home(text),
        _WIDTH,
        initial_indent=mark,
        subsequent_indent=" " * len(mark),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _device_json(device: DeviceResult) -> dict[str, Any]:
    return asdict(device) | {
        "healthy": device.status is DeviceStatus.PASSED,
        "status": device.status,
        "runs": device.runs,
        "failures": device.failures,
        "fault": device.fault,
        "facts": dict(device.facts),
        "symptoms": [
            {"fault": symptom.fault, "symptom": symptom, "failures": times}
            for symptom, times in device.symptoms.items()
        ],
        "tests": [
            {
                "test": test,
                "runs": tally.runs,
                "failures": tally.failures,
                "first_failure": tally.first and _mismatch_json(tally.first),
            }
            for test, tally in device.tests.items()
        ],
    }


def _mismatch_json(mismatch: Mismatch) -> dict[str, Any]:
    place = "column" if mismatch.is_product else "byte"
    differences = [
        {
            place: d.place,
            "expected": d.expected,
            "found": d.found,
            "difference": d.found - d.expected,
        }
        for d in mismatch.differences
    ]
    return asdict(mismatch) | {"fault": mismatch.symptom.fault, "differences": differences}


def _model_json(model: ModelResult) -> dict[str, Any]:
    return asdict(model) | {"healthy": model.status is DeviceStatus.PASSED, "status": model.status}


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, and a report that is shared should not name its user."""
    match value:
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
        case float() if not math.isfinite(value):
            return str(value)
        case str():
            return without_home(value)
    return value
