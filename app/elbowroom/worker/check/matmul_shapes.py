"""The product that each trial repeats."""

from dataclasses import dataclass

from elbowroom.diagnostics.hardware_findings import DeviceTest


@dataclass(frozen=True)
class Shape:
    kind: str
    depth: int  # weights in a column
    tokens: int


def shapes(batch: int) -> dict[DeviceTest, Shape]:
    """Back ends have other code for one token, for a few, and for many."""
    return {
        DeviceTest.FRESH: Shape("Q8_0", 2048, 1),
        DeviceTest.F32: Shape("F32", 1024, 1),
        DeviceTest.F16: Shape("F16", 4096, 1),
        DeviceTest.Q8_0: Shape("Q8_0", 8192, 1),
        DeviceTest.Q4_0: Shape("Q4_0", 4096, 1),
        DeviceTest.Q4_K: Shape("Q4_K", 5120, 2),
        DeviceTest.F16_BATCH: Shape("F16", 2048, batch),
        DeviceTest.Q8_0_BATCH: Shape("Q8_0", 3072, batch),
    }
