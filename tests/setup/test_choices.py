"""What set-up concludes from the machine that it finds."""

import sys

import engine_build
import environment
import pytest
import system_libraries
import typer
from steps import SetupError

from elbowroom.cli.commands import app

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="describes Linux machines")


@pytest.fixture
def tool(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("CUDA_PATH", str(tmp_path))
    for name in ("VULKAN_SDK", environment.OPTIONS_VARIABLE):
        monkeypatch.delenv(name, raising=False)

    def add(name, script=""):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return add


def names():
    return [backend.name for backend in engine_build.backends()]


def test_cuda_needs_both_its_compiler_and_a_working_driver(tool, tmp_path, capsys):
    tool("nvcc")
    assert names() == ["the CPU"]
    tool("nvidia-smi", "echo no driver; exit 9")
    assert names() == ["the CPU"]
    tool("nvidia-smi", "echo GeForce")
    assert names() == ["CUDA", "the CPU"]
    (tmp_path / "bin" / "nvcc").unlink()
    assert names() == ["the CPU"]
    assert "no nvcc" in capsys.readouterr().err


def test_vulkan_needs_its_compiler_and_new_headers(tool, tmp_path, capsys):
    header = tmp_path / "include" / "vulkan" / "vulkan_core.h"
    header.parent.mkdir(parents=True)
    header.write_text("struct VkLayerSettingEXT;")
    assert names() == ["the CPU"]
    tool("glslc")
    assert names() == ["Vulkan", "the CPU"]
    header.write_text("#define VK_HEADER_VERSION 239")
    assert names() == ["the CPU"]
    assert "1.3.272" in capsys.readouterr().err


def test_only_another_processor_calls_for_another_build():
    def model(flags, speed=2000):
        return environment.processor_model(f"model name\t: X\ncpu MHz\t: {speed}\nflags\t: {flags}")

    assert model("sse2 avx2") == model("avx2 sse2 new_mitigation", speed=800)
    assert model("sse2 avx2") != model("sse2 avx2 avx512f")
    arm = "Features\t: fp asimd{}\nCPU part\t: 0xd0c"
    assert environment.processor_model(arm.format("")) != environment.processor_model(
        arm.format(" sve")
    )


@pytest.mark.parametrize(
    ("argument", "variables", "groups"),
    [
        ("", {}, ("qt", "x11")),
        ("starter", {}, ("qt", "x11")),
        ("model.gguf", {"WAYLAND_DISPLAY": "wayland-0"}, ("qt",)),
        ("", {"QT_QPA_PLATFORM": "offscreen"}, ("qt",)),
        ("test", {}, ("qt",)),
        ("pin", {}, ("qt",)),
        ("mistral", {}, ("qt", "x11")),
        ("modles list", {}, ()),
        ("lint", {}, ()),
        ("--help", {}, ()),
    ],
)
def test_only_the_window_needs_its_libraries(monkeypatch, argument, variables, groups):
    for name in ("WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.setenv(name, variables.get(name, ""))
    assert environment.libraries_wanted(argument.split()) == groups


def test_no_command_of_the_app_is_taken_for_a_model():
    commands = typer.main.get_group(app).commands
    assert "devices" in commands
    assert [name for name in commands if environment.libraries_wanted([name])] == []


@pytest.mark.parametrize(
    ("installer", "command"),
    [
        ("apt-get", "sudo apt-get install libabsent0\n"),
        ("dnf", "sudo dnf install 'libabsent.so.0()(64bit)'\n"),
        ("pacman", "sudo pacman -S absent\n"),
        ("other", "package manager"),
    ],
)
def test_a_missing_library_comes_with_its_command(tool, monkeypatch, installer, command):
    tool(installer)
    libraries = [("libm.so.6", "libc6", "glibc"), ("libabsent.so.0", "libabsent0", "absent")]
    monkeypatch.setitem(system_libraries.GROUPS, "qt", libraries)
    with pytest.raises(SetupError) as raised:
        system_libraries.require(["qt"])
    assert command in str(raised.value)
