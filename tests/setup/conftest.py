import sys
from pathlib import Path

# `run` imports its modules by their bare names, since packaging/ must not be a package.
sys.path.insert(0, str(Path(__file__).parents[2] / "packaging"))
