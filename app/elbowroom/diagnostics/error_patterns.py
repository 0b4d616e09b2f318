"""Patterns for llama.cpp's error messages, which unlike function names are alike in each build."""

import re

ALLOCATION = re.compile(r"failed to allocate (?P<type>\S+) buffer of size (?P<bytes>\d+)")
BUFFER_TYPE = re.compile(r"unable to allocate (?P<type>\S+) buffer")
STAGING = re.compile(r"failed to allocate a (?P<bytes>\d+)-byte staging buffer")
ROUGH_SIZE = re.compile(r"(?:attempted to allocate|allocating|size =) +(?P<mib>[\d.]+) Mi?B")
KV_CACHE = re.compile(r"failed to allocate buffer for")
COMPUTE = re.compile(r"failed to allocate compute")
OUTPUT = re.compile(r"failed to (?:allocate|reserve initial) output buffer")

SINGLE_BUFFER = re.compile(r"exceeds device buffer size limit")
HOST_MEMORY = re.compile(
    r"insufficient memory \(attempted|bad_alloc|MemoryError|Cannot allocate memory"
    r"|Thread creation failed|not enough free memory"
)
GPU_MEMORY = re.compile(
    r"(?:cuda|hip)Malloc failed: out of memory|(?:CUDA|ROCm) error: out of memory"
    r"|ErrorOutOfDeviceMemory|Insufficient Memory|failed with status 5|buffer is nil"
)
_FAILED_BUFFERS = (ALLOCATION, BUFFER_TYPE, STAGING, KV_CACHE, COMPUTE, OUTPUT, SINGLE_BUFFER)
OUT_OF_MEMORY = (*_FAILED_BUFFERS, HOST_MEMORY, GPU_MEMORY)
REMOTE_LOST = re.compile(r"Remote RPC server crashed")
DEVICE_FAILED = re.compile(r"failed with status|DeviceLost|(?:CUDA|ROCm) error")
ABORT = re.compile(r".+\.\w+:\d+: ")  # the place in the source, then what went wrong
NOT_NUMBERS = "the model's output is not a number"

# The engine carries on after these, repeating them or writing garbage.
ENDLESS = re.compile(r"buffer is nil|command buffer \d+ failed with status|Insufficient Memory")
