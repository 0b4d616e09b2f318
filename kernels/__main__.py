"""Compile the kernels into resources/kernels. `./run` does so whenever their source has changed."""

from kernels.catalogue import write_all

write_all()
