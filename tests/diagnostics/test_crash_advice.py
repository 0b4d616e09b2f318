"""The rows of hardware that is absent here, from the words that its back ends print."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from elbowroom.buffers import CPU, Buffer, BufferKind
from elbowroom.devices.machine import Machine
from elbowroom.diagnostics.crash_advice import explain
from elbowroom.diagnostics.error_patterns import NOT_NUMBERS
from elbowroom.diagnostics.evidence import Allocations, Evidence, Stage, Step
from elbowroom.ipc.launch import FAULT_STATUS, SCRATCH_VARIABLE
from elbowroom.settings import ModelSpec
from elbowroom.sizes import GIB, MIB
from tests.support.asking import environment

HELD = Allocations(
    (Buffer("GPU 1", BufferKind.WEIGHTS, GIB), Buffer("GPU 1", BufferKind.WEIGHTS, 2 * GIB)),
    devices={"CUDA1": "GPU 1", "Vulkan0": "GPU 0"},
    free_bytes={"GPU 1": 5 * MIB},
)
CUDA_CACHE = """allocating 2048.00 MiB on device 1: cudaMalloc failed: out of memory
failed to allocate CUDA1 buffer of size 2147483648
failed to initialize the context: failed to allocate buffer for kv cache"""
VULKAN = """Requested buffer size exceeds device buffer size limit: ErrorOutOfDeviceMemory
failed to allocate Vulkan0 buffer of size 999
error loading model: unable to allocate Vulkan0 buffer"""
PINNED = "failed to allocate CUDA_Host buffer of size 7\nfailed to allocate compute pp buffers"


def report_of(step, text, status=FAULT_STATUS):
    return explain(Evidence(Stage(step), HELD, tuple(text.splitlines()), status), None)


@pytest.mark.parametrize(
    ("step", "text", "device", "kind", "size"),
    [
        (Step.CONTEXT, CUDA_CACHE, "GPU 1", BufferKind.KV_CACHE, 2 * GIB),
        (Step.WEIGHTS, VULKAN, "GPU 0", BufferKind.WEIGHTS, 999),
        (Step.CONTEXT, PINNED, CPU, BufferKind.COMPUTE, 7),
        (
            Step.DECODE,
            "CUDA error: out of memory\ncurrent device: 1",
            "GPU 1",
            BufferKind.COMPUTE,
            None,
        ),
        (Step.PREFILL, "ROCm error: out of memory", "GPU 0", BufferKind.COMPUTE, None),
        (Step.PREFILL, "command buffer 0 failed with status 5", "GPU 0", BufferKind.COMPUTE, None),
        (Step.PREFILL, "error: Insufficient Memory (00000008)", "GPU 0", BufferKind.COMPUTE, None),
        (Step.WEIGHTS, "error: tensor 'x' buffer is nil", "GPU 0", BufferKind.WEIGHTS, None),
        (
            Step.PREFILL,
            "Device::allocateMemory: ErrorOutOfDeviceMemory",
            "GPU 0",
            BufferKind.COMPUTE,
            None,
        ),
        (
            Step.WEIGHTS,
            "insufficient memory (attempted to allocate 12.00 MB)",
            CPU,
            "weights",
            12 * MIB,
        ),
    ],
)
def test_device_buffer_and_size(step, text, device, kind, size):
    report = report_of(step, text)
    assert (report.device, report.kind, report.requested_bytes) == (device, kind, size)
    assert report.cause.startswith(
        f"{device} could not allocate the {BufferKind(kind).label} buffer"
    )
    assert report.advice


def test_the_whole_report():
    text = report_of(Step.CONTEXT, CUDA_CACHE).text()
    assert "Free:           5.0 MiB" in text
    assert "GPU 1 weights: 2 buffers, 3.00 GiB" in text
    assert "larger than one buffer may be" in report_of(Step.WEIGHTS, VULKAN).cause


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (-9, "runs out of memory"),
        (-4, "newer CPU"),
        (0xC000001D, "newer"),
        (-11, "status -11"),
    ],
)
def test_ends_without_a_word(status, cause):
    assert cause in report_of(Step.DECODE, "", status).cause


def test_the_home_path_is_left_out():
    text = report_of(Step.WEIGHTS, f"failed to open {Path.home() / 'm.gguf'}").text()
    assert str(Path("~/m.gguf")) in text
    assert str(Path.home()) not in text


def test_an_error_that_would_repeat_for_good_ends_the_worker(tmp_path):
    program = (
        "from elbowroom.llamacpp import bindings, log\n"
        "listener = log.EngineLog()\n"
        "while True: bindings.function('ggml_log_internal', None)(4, b'error: buffer is nil')"
    )
    env = environment(**{SCRATCH_VARIABLE: str(tmp_path / "scratch")})
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, env=env, timeout=20
    )
    assert (result.returncode, result.stderr.count(b"buffer is nil")) == (FAULT_STATUS, 1)


@pytest.mark.parametrize("text", ["", NOT_NUMBERS])
def test_only_settings_that_would_change_are_advised(runtime, tiny_model, text):
    def advice(plan):
        return " ".join(explain(Evidence(Stage(Step.DECODE), HELD, (text,), -6), plan).advice)

    cpu = runtime.planner.plan(ModelSpec(tiny_model), Machine(16 * GIB, 8 * GIB, ()))
    assert not any(word in advice(plan) for plan in (None, cpu) for word in ("GPU", "f16"))
    gpu = replace(cpu, config=replace(cpu.config, split=(3,), kv_type="q8_0"))
    assert "an f16 KV cache or 0 GPU layers" in advice(gpu)


@pytest.mark.parametrize(
    ("text", "status", "is_bug"),
    [
        ("", -6, True),
        ("", -11, True),
        ("", 3, True),  # an abort on Windows
        ("", -9, False),
        ("", -15, False),
        ("std::bad_alloc", -6, False),
        ("CUDA error: unknown", -6, False),
        ("Remote RPC server crashed", -6, False),
    ],
)
def test_a_passing_cause_is_not_held_against_the_settings(text, status, is_bug):
    assert report_of(Step.MEASURING, text, status).is_engine_bug == is_bug
