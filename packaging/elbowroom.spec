# The PyInstaller recipe. Run it with ./run bundle, which draws the icons first.

import sys
from importlib.util import find_spec
from pathlib import Path

from PyInstaller.utils.hooks import collect_submodules

ROOT = Path(SPECPATH).parent
ICONS = ROOT / "build" / "icons"
ENGINE = Path(find_spec("llama_cpp").origin).parent

# These import Qt or multiprocessing into every process, the worker included, and point the
# programs that Elbowroom opens at its Qt plugins. PySide6's wheel finds its plugins without them.
UNWANTED_HOOKS = {"pyi_rth_pyside6", "pyi_rth_pyqtgraph_multiprocess", "pyi_rth_multiprocessing"}

analysis = Analysis(
    [str(ROOT / "main.py")],
    pathex=[str(ROOT / "app")],
    binaries=[
        (str(library), "llama_cpp/lib")
        for library in (ENGINE / "lib").iterdir()
        if {".so", ".dylib", ".dll"} & set(library.suffixes)
    ],
    datas=[(str(ROOT / "resources"), "elbowroom/resources")],
    # To start sooner, the app finds these two and some of its own modules by name.
    hiddenimports=["llama_cpp.llama_cpp", "qtawesome", *collect_submodules("elbowroom")],
    hookspath=[str(ROOT / "packaging" / "hooks")],
    runtime_hooks=[str(ROOT / "packaging" / "bundle_start.py")],
    excludes=[
        "PyInstaller",
        "fsspec",
        "hf_xet",
        "hypothesis",
        "mypy",
        "pytest",
        "qtpy",
        "setuptools",
        "tkinter",
    ],
)
program = EXE(
    PYZ(analysis.pure),
    [script for script in analysis.scripts if script[0] not in UNWANTED_HOOKS],
    exclude_binaries=True,
    name="elbowroom",
    # One program is both the window and the command line. A double click hides its console.
    console=sys.platform != "darwin",
    hide_console="hide-early" if sys.platform == "win32" else None,
    icon=str(ICONS / "icon.ico") if sys.platform == "win32" else None,
    upx=False,
)
folder = COLLECT(program, analysis.binaries, analysis.datas, name="elbowroom", upx=False)
if sys.platform == "darwin":
    BUNDLE(folder, name="Elbowroom.app", icon=str(ICONS / "icon.icns"))
