"""Runs in the bundle before the app does.

PyInstaller points the library path at the bundle. A browser or file manager that is opened from
the window would then load the bundle's libraries instead of its own, and crash.
"""

import os
import sys

if sys.platform == "linux":
    os.environ.pop("LD_LIBRARY_PATH", None)
    if original := os.environ.pop("LD_LIBRARY_PATH_ORIG", None):
        os.environ["LD_LIBRARY_PATH"] = original
    # The worker is this same program, and has to point its path at the bundle afresh.
    os.environ["PYINSTALLER_RESET_ENVIRONMENT"] = "1"
