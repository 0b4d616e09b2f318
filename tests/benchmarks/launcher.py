"""What `./run` adds to a start, once the machine is set up."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

RUN = Path(__file__).parents[2] / "run"


def seconds(*command):
    start = time.perf_counter()
    subprocess.run([*command, "-c", ""], check=True)
    return time.perf_counter() - start


def main():
    seconds(RUN, "python")
    for label, launcher in (("./run", [RUN]), ("python run", [sys.executable, RUN])):
        added = [seconds(*launcher, "python") - seconds(sys.executable) for _ in range(30)]
        print(f"{label} adds {statistics.median(added) * 1000:.0f} ms (target: under 100 ms)")


if __name__ == "__main__":
    main()
