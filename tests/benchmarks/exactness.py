"""Plan against load for every GGUF in the folders given: `./run bench exactness FOLDER...`."""

import sys
from pathlib import Path

from elbowroom.buffers import BufferKind
from elbowroom.errors import UserError
from elbowroom.progress import Cancel
from elbowroom.runtime import Runtime
from elbowroom.settings import ModelSpec
from tests.support.real_models import smol


def main():
    paths = [path for folder in sys.argv[1:] for path in sorted(Path(folder).glob("*.gguf"))]
    paths += [smol(size, kind) for size in ("135M", "360M") for kind in ("Q4_0", "Q8_0")]
    equal = 0
    for path in paths:
        try:
            with Runtime() as runtime:
                plan, measured = runtime.scheduler.verify(ModelSpec(path), lambda _: None, Cancel())
        except UserError as error:
            print(f"{path.name}: {error}")
            continue
        differing = [
            b for b in set(plan.buffers) ^ set(measured) if b.kind is not BufferKind.OVERHEAD
        ]
        equal += not differing
        if differing:
            print(f"{path.name}: {differing}")
    print(f"Planned buffers equal the load to the byte: {equal} of {len(paths)} (target: all)")
    return equal == len(paths)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
