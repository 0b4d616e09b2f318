"""`./run python -m kernels`: run it after changing anything in this folder."""

from elbowroom.llamacpp.kernels.abi import LEVELS, kernel_path
from kernels.catalogue import KERNELS, machine_code

for level in LEVELS:
    for name in KERNELS:
        kernel_path(name, level).write_bytes(machine_code(name, level))
