"""`./run bench NAME [ARGS]`: one module of tests/benchmarks."""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    names = [
        path.stem
        for path in sorted(Path("tests/benchmarks").glob("*.py"))
        if '"__main__"' in path.read_text(encoding="utf-8")
    ]
    name, *arguments = sys.argv[1:] or [""]
    if name in names:
        sys.exit(subprocess.call([sys.executable, "-m", f"tests.benchmarks.{name}", *arguments]))
    print("The benchmarks are:", *names, sep="\n  ", file=sys.stderr if name else sys.stdout)
    sys.exit(2 if name else 0)
