"""Leave out the Qt plugins that a desktop window has no use for, and so all that they link to."""

from pathlib import Path

from PyInstaller.utils.hooks.qt import add_qt6_dependencies

UNWANTED_FOLDERS = ("egldeviceintegrations", "generic")
UNWANTED_NAMES = ("eglfs", "gtk3", "linuxfb", "minimal", "pdf", "virtualkeyboard", "vkkhr", "vnc")

hiddenimports, found, datas = add_qt6_dependencies(__file__)
binaries = [
    (source, folder)
    for source, folder in found
    if Path(folder).name not in UNWANTED_FOLDERS
    and not any(name in Path(source).name for name in UNWANTED_NAMES)
]
