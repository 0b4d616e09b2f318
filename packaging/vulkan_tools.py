"""What it takes to build the engine's Vulkan back end: a shader compiler and recent headers."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from environment import READY, cache_folder, fingerprint
from steps import remove, step

MISSING = "Vulkan's build tools are missing. Install micromamba, or the Vulkan SDK."
# Later builds of this compiler reject some of their own shaders.
_PACKAGES = ("shaderc=2025.3", "libvulkan-headers", "libvulkan-loader", "spirv-headers")


@dataclass(frozen=True)
class Tools:
    prefix: Path  # holds include/vulkan
    compiler: Path

    @property
    def headers(self) -> Path:
        return self.prefix / "include"

    @property
    def options(self) -> tuple[str, ...]:
        return (
            "-DGGML_VULKAN=ON",
            f"-DCMAKE_PREFIX_PATH={self.prefix.as_posix()}",
            f"-DVulkan_INCLUDE_DIR={self.headers.as_posix()}",
            f"-DVulkan_GLSLC_EXECUTABLE={self.compiler.as_posix()}",
        )


def provided() -> Tools | None:
    return fetched() or installed()


def compiler() -> Path | None:
    sdk = os.environ.get("VULKAN_SDK")
    found = (sdk and shutil.which("glslc", path=Path(sdk, "bin"))) or shutil.which("glslc")
    return Path(found) if found else None


def installed() -> Tools | None:
    """Older headers would fail the build only after minutes of compiling shaders."""
    if found := compiler():
        for prefix in (found.parents[1], Path("/usr/local"), Path("/usr")):
            header = prefix / "include" / "vulkan" / "vulkan_core.h"
            if header.is_file():
                return Tools(prefix, found) if b"VkLayerSettingEXT" in header.read_bytes() else None
    return None


def fetched() -> Tools | None:
    """From conda-forge, into the cache, where a program that can fetch them is installed."""
    folder = cache_folder() / "vulkan" / fingerprint(*_PACKAGES)
    if not (folder / READY).exists():
        program = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if not program:
            return None
        remove(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        create = ["create", "--yes", "--override-channels", "--channel", "conda-forge"]
        step(
            "Fetching Vulkan's build tools",
            [program, *create, "--prefix", folder, *_PACKAGES],
            folder.with_suffix(".log"),
        )
        (folder / READY).touch()
    if sys.platform == "win32":
        return Tools(folder / "Library", folder / "Library" / "bin" / "glslc.exe")
    return Tools(folder, folder / "bin" / "glslc")
