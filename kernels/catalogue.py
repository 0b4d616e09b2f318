"""The kernels by name, and their machine code."""

from elbowroom.llamacpp.kernels.abi import Level
from kernels.attention import Attention
from kernels.operation import Operation
from kernels.products import Products

KERNELS: dict[str, type[Operation]] = {"attention": Attention, "products": Products}


def machine_code(name: str, level: Level) -> bytes:
    kernel = KERNELS[name](level)
    kernel.describe()
    return kernel.program.machine_code(*level.target)
