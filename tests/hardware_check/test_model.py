import hashlib
import json
import os
import shutil
from array import array
from dataclasses import replace
from pathlib import Path
from threading import Thread

import pytest

from elbowroom.hardware_check import model_check
from elbowroom.hardware_check.export import report_text
from elbowroom.hardware_check.model_check import Logits, verify_file
from elbowroom.hardware_check.results import DeviceStatus, FileState
from elbowroom.hardware_check.summary import advise
from elbowroom.llamacpp import backends
from elbowroom.llamacpp.kernels.native import usable_levels
from elbowroom.models.library.checksums import Origin, known_checksum, remember
from elbowroom.paths import data_folder
from elbowroom.progress import Cancel
from elbowroom.runtime.loaded_model import LoadedModel
from elbowroom.settings import LoadSettings, ModelSpec
from tests.support import engines, shapes
from tests.support.asking import ask, elbowroom
from tests.support.flipping import SET_TENSOR, flip, flipping


@pytest.fixture
def copy(tiny_model, tmp_path):
    return Path(shutil.copy(tiny_model, tmp_path / "copy.gguf"))


def damage(path, silently=False):
    status, content = path.stat(), bytearray(path.read_bytes())
    flip(content, -5, 1)
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + (0 if silently else 10**9)))


def state(path):
    return verify_file(path, lambda _: None).state


def test_a_real_model_repeats_every_bit_over_two_loads(check, runtime, chat_model):
    model = check(chat_model).model
    assert (model.status, model.logits.runs, model.logits.loads) == (DeviceStatus.PASSED, 4, 2)
    assert model.logits.differing == 0
    assert runtime.pool.loaded is None


def test_the_kernels_are_compared_with_the_engines_own(check, chat_model):
    backends.start()
    if not usable_levels():
        pytest.skip("no kernel runs here")
    result = check(chat_model)
    assert 0.99 < result.model.kernels_correlation < 1
    assert "llama.cpp's own agree" in report_text(result)
    assert check(chat_model, kernels=False).model.kernels_correlation is None


def test_kernels_that_go_wrong_only_in_the_model_are_caught(
    check, tiny_model, tmp_path, monkeypatch
):
    idle = engines.with_idle_kernel("attention", tmp_path, monkeypatch)
    [checker] = idle.parents[1].rglob("self_check.py")
    checker.write_text(checker.read_text() + "\n_agrees = lambda *_: True\n")
    result = check(tiny_model, flash_attention=True)
    assert (result.model.status, result.model.kernels_disagree) == (DeviceStatus.FAULTY, True)
    assert report_text(result).startswith("The custom CPU kernels disagree")
    assert "--no-kernels" in advise(result)[0]


def test_a_check_whose_kernels_failed_at_load_has_not_passed(
    check, tiny_model, tmp_path, monkeypatch
):
    engines.with_idle_kernel("attention", tmp_path, monkeypatch)
    model = check(tiny_model).model
    assert model.status is DeviceStatus.UNTESTED
    assert "failed their self-check" in model.problem


def test_a_model_with_a_recurrent_state_repeats_too(check, runtime, tmp_path):
    path = shapes.tiny(tmp_path / "hybrid.gguf", "hybrid")
    ask(runtime, path, "Hello")
    model = check(path).model
    assert (model.status, model.logits.differing) == (DeviceStatus.PASSED, 0)


def test_weights_damaged_in_one_load_are_caught(check, remote, tiny_model):
    labels = []

    def in_second_load(message):
        is_due = labels[-2:] == ["Repeating a prompt", "Loading the model"]
        if is_due and message[0] == SET_TENSOR and len(message) > 50_000:
            flip(message, -2, 6)

    def note(progress, _):
        if progress.label not in labels[-1:]:
            labels.append(progress.label)

    with flipping(remote, in_second_load) as bad:
        result = check(tiny_model, on_update=note, remote=(bad,), gpu_layers=99)
    assert result.model.logits.by_load
    assert report_text(result).startswith("The model's logits do not repeat.")


def test_a_gpu_may_round_otherwise_in_its_first_pass(
    check, runtime, remote, tiny_model, monkeypatch
):
    loads, read = [], LoadedModel.fixed_logits

    def first_pass_differs(*arguments):
        logits = bytearray(read(*arguments))
        if not any(runtime.pool.loaded is plan for plan in loads):
            loads.append(runtime.pool.loaded)
            flip(logits, 0, 0)
        return bytes(logits)

    monkeypatch.setattr(LoadedModel, "fixed_logits", first_pass_differs)
    model = check(tiny_model, iterations=1, remote=(remote,), gpu_layers=99).model
    assert (model.status, model.logits.runs, len(loads)) == (DeviceStatus.PASSED, 4, 2)


def test_the_server_s_load_waits_for_the_end_of_the_check(check, runtime, tiny_model):
    request = (
        ModelSpec(tiny_model, LoadSettings(context=256)),
        lambda _: order.append("served"),
        Cancel(),
    )
    order = []
    client = Thread(target=runtime.scheduler.load, args=(*request, True))

    def note(progress, _):
        if client.ident is None:
            client.start()
        order.append(progress.label)

    assert check(tiny_model, iterations=1, on_update=note).status is DeviceStatus.PASSED
    client.join()
    assert order[-1] == "served" and runtime.pool.loaded


def test_values_that_are_not_numbers_on_sound_devices_blame_the_model(check, tmp_path):
    result = check(shapes.tiny(tmp_path / "nan.gguf", fill=float("nan")))
    assert result.model.status is DeviceStatus.FAULTY
    assert "suspect the model" in advise(result)[0]
    on_cpu = replace(result, devices=result.devices[:1])
    assert on_cpu.devices[0].device == "CPU" and "GPU" not in advise(on_cpu)[0]


def test_the_command_fails_on_a_damaged_download_and_exports(copy, tmp_path):
    remember(copy, Origin.DOWNLOAD)
    damage(copy)
    exported = tmp_path / "report.txt"
    options = ("--iterations", 1, "--gpu-layers", 0, "--json", "--export", exported)
    result = elbowroom("check", copy, *options)
    report = json.loads(result.stdout)
    assert (result.returncode, report["healthy"]) == (1, False)
    assert all(device["healthy"] for device in report["devices"])
    assert report["model"]["files"][0]["sha256"] == hashlib.sha256(copy.read_bytes()).hexdigest()
    assert "download it again" in result.stderr
    assert exported.read_text("utf-8").startswith("The model's file is damaged.")


def test_a_download_that_was_cut_short_keeps_its_checksum(check, copy):
    remember(copy, Origin.DOWNLOAD)
    os.truncate(copy, 100_000)
    model = check(copy, iterations=1).model
    assert (model.is_rejected, model.files[0].state) == (True, FileState.DAMAGED)
    assert state(copy) is FileState.DAMAGED


def test_an_own_file_may_be_written_over_but_not_decay(copy):
    assert [state(copy), state(copy)] == [FileState.UNKNOWN, FileState.INTACT]
    damage(copy)
    assert [state(copy), state(copy)] == [FileState.REWRITTEN, FileState.INTACT]
    damage(copy, silently=True)
    assert [state(copy), state(copy)] == [FileState.DAMAGED] * 2


def test_a_blob_is_held_to_its_name(copy, tmp_path):
    (tmp_path / "blobs").mkdir()
    blob = copy.rename(tmp_path / f"blobs/sha256-{hashlib.sha256(copy.read_bytes()).hexdigest()}")
    assert state(blob) is FileState.INTACT
    damage(blob)
    assert state(blob) is FileState.DAMAGED


def test_a_file_that_reads_differently_each_time_is_not_called_damaged(copy, monkeypatch):
    remember(copy, Origin.DOWNLOAD)
    readings = iter(["0" * 64, known_checksum(copy).sha256])
    monkeypatch.setattr(model_check, "sha256_of", lambda *_, **__: next(readings))
    assert state(copy) is FileState.UNSTEADY


def test_a_checksum_of_format_1_opens_whole(copy):
    remember(copy, Origin.CHECK)
    (record,) = (data_folder() / "checksums").iterdir()
    assert record.stem == hashlib.sha256(os.fsencode(copy.resolve())).hexdigest()[:32]
    shutil.copy(Path(__file__).parents[1] / "formats/1/checksum.json", record)
    assert vars(known_checksum(copy)) == {
        "sha256": hashlib.sha256(b"GGUF").hexdigest(),
        "origin": Origin.DOWNLOAD,
        "size": 4,
        "modified_ns": 1799064000123456789,
        "blocks": [],
    }


@pytest.mark.parametrize(
    ("on_gpu", "shifts", "failures"),
    [
        (True, [0, 1e-4, 2e-4, 3e-4], 0),  # sums in no fixed order
        (False, [0, 1e-4, 2e-4, 3e-4], 3),  # which a processor never makes
        (True, [1e-4, 0, 0, 0], 1),
        (True, [0, 500, 900, 700], 3),
    ],
)
def test_rounding_is_told_from_a_fault(on_gpu, shifts, failures):
    logits = Logits(on_gpu)
    for shift in shifts:
        result = logits.add(0, array("f", [shift, *range(100)]).tobytes())
    assert result.failures == failures
    assert result.largest_difference == pytest.approx(max(shifts))
