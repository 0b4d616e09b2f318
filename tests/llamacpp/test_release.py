"""An engine of another release is refused before any of its structures is read."""

import shutil
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest

from elbowroom.errors import UserError
from elbowroom.ipc.engine_build import PINNED_BINDINGS, PINNED_COMMIT
from elbowroom.runtime.worker_jobs import read_build
from tests.support import engines
from tests.support.asking import elbowroom, environment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="edits Linux libraries")


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the bindings, which new workers find first."""
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{environment()['PYTHONPATH']}")
    monkeypatch.delenv("LLAMA_CPP_LIB_PATH", raising=False)
    return shutil.copytree(Path(find_spec("llama_cpp").origin).parent, tmp_path / "llama_cpp")


@pytest.mark.pin
def test_the_pin_is_the_same_everywhere():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    assert f"llama-cpp-python=={PINNED_BINDINGS}" in project["project"]["dependencies"]
    assert read_build().version.startswith(f"llama.cpp {PINNED_COMMIT[:7]}")


@pytest.mark.parametrize("commit", ["0123abc", "unknown"])
def test_libraries_that_are_swapped_in_are_refused(tiny_model, tmp_path, monkeypatch, commit):
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(engines.of_commit(tmp_path, commit)))
    for command in (["devices"], ["chat", tiny_model, "a"]):
        result = elbowroom(*command)
        said = " ".join(result.stderr.split())
        assert result.returncode == 1
        assert f"needs llama.cpp {PINNED_COMMIT[:7]}" in said
        assert f"is {commit}" in said and "Unset LLAMA_CPP_LIB_PATH" in said


def test_a_release_that_lacks_functions_gets_the_same_refusal(runtime, tmp_path, monkeypatch):
    engines.build_library(tmp_path / "libllama.so", 'char *ggml_commit(void) { return "0123abc"; }')
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    for _ in range(2):
        with pytest.raises(UserError, match="is 0123abc"):
            runtime.planner.machine()


def test_bindings_of_another_release_are_refused(package):
    (listing := package.with_name("llama_cpp_python-0.3.1.dist-info")).mkdir()
    (listing / "METADATA").write_text("Name: llama-cpp-python\nVersion: 0.3.1\n")
    with pytest.raises(UserError, match=r"but 0\.3\.1 is installed") as raised:
        read_build()
    assert raised.value.advice.endswith(f"llama-cpp-python=={PINNED_BINDINGS}")


def test_the_packages_own_libraries_may_have_been_built_without_git(package, tmp_path):
    other = engines.of_commit(tmp_path / "other", "unknown")
    shutil.copytree(other, package / "lib", dirs_exist_ok=True)
    assert read_build().version.startswith("llama.cpp unknown")
