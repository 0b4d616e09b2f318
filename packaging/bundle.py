"""`./run bundle`: build the folder in dist/, start it once, and print its program's path."""

import re
import shutil
import sys
from pathlib import Path

from steps import SetupError, step

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
FOLDER = ROOT / "dist" / "elbowroom"
ICON = ROOT / "resources" / "icon.svg"


def bundle() -> Path:
    BUILD.mkdir(exist_ok=True)
    if sys.platform != "linux":
        draw_icons(BUILD / "icons")
    places = ["--workpath", str(BUILD), "--distpath", str(FOLDER.parent)]
    recipe = ROOT / "packaging" / "elbowroom.spec"
    step(
        "Bundling (a minute or two)",
        [sys.executable, "-m", "PyInstaller", "--noconfirm", "--clean", *places, recipe],
        BUILD / "bundle.log",
    )
    program = FOLDER / "elbowroom"
    shutil.copy(ROOT / "LICENSE", FOLDER)
    if sys.platform == "win32":
        program = program.with_suffix(".exe")
    elif sys.platform == "darwin":
        program = FOLDER.parent / "Elbowroom.app" / "Contents" / "MacOS" / "elbowroom"
    else:
        entry = desktop_entry(program, Path(shutil.copy(ICON, FOLDER / "elbowroom.svg")))
        (FOLDER / "elbowroom.desktop").write_text(entry, encoding="utf-8")
        (FOLDER / "elbowroom.desktop").chmod(0o755)
    step("Starting the bundled engine", [program, "devices"], BUILD / "start.log")
    return program


def draw_icons(folder: Path) -> None:
    from PySide6.QtCore import QSize
    from PySide6.QtGui import QImageReader

    folder.mkdir(exist_ok=True)
    for name, side in (("icon.ico", 256), ("icon.icns", 1024)):
        reader = QImageReader(str(ICON))
        reader.setScaledSize(QSize(side, side))
        if not reader.read().save(str(folder / name)):
            raise SetupError(f"{folder / name} cannot be drawn from {ICON}.")


def desktop_entry(program: Path, icon: Path) -> str:
    # A value is escaped twice: as an argument, and then as a desktop entry's string.
    argument = re.sub(r'["`$\\]', r"\\\g<0>", str(program)).replace("%", "%%")
    command, picture = (text.replace("\\", "\\\\") for text in (argument, str(icon)))
    entry = (ROOT / "packaging" / "elbowroom.desktop").read_text(encoding="utf-8")
    return entry.replace("Exec=elbowroom", f'Exec="{command}"').replace(
        "Icon=elbowroom", f"Icon={picture}"
    )


if __name__ == "__main__":
    try:
        print(bundle())
    except SetupError as error:
        sys.exit(str(error))
