"""`./run lint`: every check runs, so that one pass shows all the faults."""

import subprocess
import sys
from pathlib import Path

CHECKS = (
    "ruff check",
    "ruff format --check",
    "mypy",
    "mypy --scripts-are-modules --exclude hooks run packaging",
    "lint-imports",
)


def passes(check: str) -> bool:
    print(f"== {check}", flush=True)
    program, *arguments = check.split()
    return subprocess.call([Path(sys.executable).with_name(program), *arguments]) == 0


if __name__ == "__main__":
    if failed := [check for check in CHECKS if not passes(check)]:
        sys.exit(f"Failed: {', '.join(failed)}")
