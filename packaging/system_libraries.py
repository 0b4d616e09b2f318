"""What Elbowroom needs from a Linux system, and the command that installs what is missing.

Run as a script, it prints the Debian packages of all the libraries.
"""

import ctypes
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from steps import SetupError


class Package(NamedTuple):
    apt: str
    pacman: str
    rpm: str


COMPILER = Package("build-essential", "base-devel", "gcc-c++")
VENV = Package("python{}.{}-venv".format(*sys.version_info), "python", "python3-pip")

# Each library that Qt's wheels link to and do not carry: its file, then its apt and pacman names.
GROUPS = {
    "qt": [
        ("libEGL.so.1", "libegl1", "libglvnd"),
        ("libGL.so.1", "libgl1", "libglvnd"),
        ("libX11.so.6", "libx11-6", "libx11"),
        ("libdbus-1.so.3", "libdbus-1-3", "dbus"),
        ("libfontconfig.so.1", "libfontconfig1", "fontconfig"),
        ("libglib-2.0.so.0", "libglib2.0-0", "glib2"),
        ("libgssapi_krb5.so.2", "libgssapi-krb5-2", "krb5"),
        ("libxkbcommon.so.0", "libxkbcommon0", "libxkbcommon"),
    ],
    "x11": [
        ("libX11-xcb.so.1", "libx11-xcb1", "libx11"),
        ("libxcb-cursor.so.0", "libxcb-cursor0", "xcb-util-cursor"),
        ("libxcb-icccm.so.4", "libxcb-icccm4", "xcb-util-wm"),
        ("libxcb-image.so.0", "libxcb-image0", "xcb-util-image"),
        ("libxcb-keysyms.so.1", "libxcb-keysyms1", "xcb-util-keysyms"),
        ("libxcb-randr.so.0", "libxcb-randr0", "libxcb"),
        ("libxcb-render-util.so.0", "libxcb-render-util0", "xcb-util-renderutil"),
        ("libxcb-shape.so.0", "libxcb-shape0", "libxcb"),
        ("libxcb-sync.so.1", "libxcb-sync1", "libxcb"),
        ("libxcb-xfixes.so.0", "libxcb-xfixes0", "libxcb"),
        ("libxkbcommon-x11.so.0", "libxkbcommon-x11-0", "libxkbcommon-x11"),
    ],
}

_INSTALLERS = (
    ("apt-get", "sudo apt-get install", "apt"),
    ("dnf", "sudo dnf install", "rpm"),
    ("zypper", "sudo zypper install", "rpm"),
    ("pacman", "sudo pacman -S", "pacman"),
)


def require(groups: Iterable[str]) -> None:
    absent = {
        library: Package(apt, pacman, rpm=f"'{library}()(64bit)'")
        for group in groups
        for library, apt, pacman in GROUPS[group]
        if not _loads(library)
    }
    if absent:
        raise missing(f"libraries for its window ({', '.join(absent)})", list(absent.values()))


def missing(what: str, packages: Sequence[Package]) -> SetupError:
    cause = f"Elbowroom needs {what}."
    if sys.platform == "darwin":
        return SetupError(f"{cause} To install:\n\n    xcode-select --install\n")
    for program, command, kind in _INSTALLERS:
        if shutil.which(program):
            names = " ".join(dict.fromkeys(getattr(package, kind) for package in packages))
            return SetupError(f"{cause} To install:\n\n    {command} {names}\n")
    return SetupError(f"{cause} Use this system's package manager, then start again.")


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    print(*(apt for group in GROUPS.values() for _, apt, _ in group))
