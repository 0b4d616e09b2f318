"""`./run pin [VERSION]`: move to a release of llama-cpp-python, and check Elbowroom against it."""

import argparse
import inspect
import os
import re
import shlex
import subprocess
import sys
import time
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

import engine_source
from environment import cache_folder
from installation import pinned_source, tools_python
from steps import SetupError, say, step

from elbowroom.ipc.engine_build import EngineBuild

ROOT = Path(__file__).resolve().parents[1]
PIN_FILE = Path(inspect.getfile(EngineBuild))
_INCLUDED = ("common", "include", "ggml/include", "vendor")
# Saving models needs only the log of the engine's common library, which takes minutes to build.
_GENERATOR = ("tests/test-llama-archs.cpp", "common/log.cpp")
_STUBS = """
#include <string>
void common_init() {}
bool tty_can_use_colors() { return false; }
"""


def move(version: str) -> int:
    """A new start sets that release up, and checks it."""
    source = engine_source.shared(f"{engine_source.NAME}=={version}", tools_python())
    head = ["git", f"--git-dir={source / '.git'}", "rev-parse", "HEAD"]
    commit = subprocess.check_output(head, text=True).strip()
    write_pin(ROOT / "pyproject.toml", PIN_FILE, version, commit)
    say(f"Pinned {version}, with llama.cpp {commit[:7]}, in pyproject.toml and {PIN_FILE.name}.")
    return subprocess.call([vars(sys)["_base_executable"], ROOT / "run", "pin"])


def write_pin(project: Path, module: Path, version: str, commit: str) -> None:
    for path, start, value in (
        (project, f'"{engine_source.NAME}==', version),
        (module, 'PINNED_BINDINGS = "', version),
        (module, 'PINNED_COMMIT = "', commit),
    ):
        path.write_text(re.sub(f'{start}[^"]*', start + value, path.read_text("utf-8")), "utf-8")


def check() -> int:
    """Every check runs, so that one pass shows all that has changed."""
    started = time.monotonic()
    with TemporaryDirectory(dir=cache_folder()) as work:
        passed = [_passes("Layouts and kernels", "pytest", "-q", "-m", "pin")]
        models = str(write_architectures(Path(work)))
        os.environ["ELBOWROOM_HOME"] = work  # no tuned setting of the user's applies
        passed.append(_passes("Exact plans", "tests.benchmarks.exactness", models))
        passed.append(_passes("Logits", "tests.benchmarks.logits", models))
    verdict = "passed" if all(passed) else "FAILED"
    print(f"{engine_source.installed()} {verdict} in {time.monotonic() - started:.0f} s.")
    return 0 if all(passed) else 1


def write_architectures(work: Path) -> Path:
    """A tiny model of each architecture, by the engine's own generator and installed libraries."""
    source, generator, models = pinned_source(), work / "generator", work / "models"
    libraries = Path(str(distribution(engine_source.NAME).locate_file("llama_cpp/lib")))
    (work / "stubs.cpp").write_text(_STUBS)
    command: list[str | Path] = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++17", "-w"]
    command += [*(source / name for name in _GENERATOR), work / "stubs.cpp", "-o", generator]
    command += [f"-I{source / folder}" for folder in _INCLUDED]
    command += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama", "-lggml", "-lggml-base"]
    # Its other modes call more of the common library, and are never entered.
    command += ["-pthread", "-no-pie", "-Wl,--unresolved-symbols=ignore-in-object-files"]
    log = cache_folder() / "pin.log"
    step("Compiling the engine's model generator", command, log)
    models.mkdir()
    step("Writing a model of each architecture", [generator, "--seed", "1", "--out", models], log)
    if not any(models.glob("*.gguf")):
        raise SetupError(f"The generator wrote no model: see {log}.")
    return models


def _passes(title: str, *module: str) -> bool:
    print(f"== {title}", flush=True)
    return subprocess.call([sys.executable, "-m", *module], cwd=ROOT) == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser("./run pin")
    parser.add_argument("version", nargs="?", help="without one, the present pin is checked")
    version = parser.parse_args().version
    if version and not re.fullmatch(r"\d[\w.]*", version):
        parser.error(f"{version!r} is not a version, such as 1.2.3")
    if sys.platform != "linux":
        parser.error("the checks run on Linux only")
    try:
        sys.exit(move(version) if version else check())
    except (SetupError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
