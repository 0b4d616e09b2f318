"""The build back end of a source package that stands in for the engine, which takes minutes."""

import os
import time
import zipfile
from pathlib import Path

INFO = "llama_cpp_python-0.3.38.dist-info"
METADATA = "Metadata-Version: 2.1\nName: llama-cpp-python\nVersion: 0.3.38\n"


def prepare_metadata_for_build_wheel(metadata_directory, config_settings=None):
    Path(metadata_directory, INFO).mkdir()
    Path(metadata_directory, INFO, "METADATA").write_text(METADATA)
    return INFO


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    options = os.environ["CMAKE_ARGS"]
    with Path(os.environ["BUILDS"]).open("a") as builds:
        print(options, file=builds)
    print("[78/156] c++ llama.cpp", flush=True)
    time.sleep(float(os.environ.get("BUILD_SECONDS", 0)))
    if "CUDA=ON" in options:
        raise SystemExit("nvcc fatal: Unsupported gpu architecture")
    name = "llama_cpp_python-0.3.38-py3-none-any.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        wheel.writestr("llama_cpp.py", f"OPTIONS = {options!r}")
        wheel.writestr(f"{INFO}/METADATA", METADATA)
        wheel.writestr(f"{INFO}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{INFO}/RECORD", "")
    return name
