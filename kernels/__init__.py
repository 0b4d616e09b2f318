"""CPU kernels that are described in Python, and compiled by LLVM into `resources/kernels`."""
