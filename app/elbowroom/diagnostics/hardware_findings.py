"""The hardware check's tests, and what one run of one can find."""

from dataclasses import dataclass
from enum import StrEnum

Facts = tuple[tuple[str, str], ...]  # a device's driver and clocks: a label and a text for each


class DeviceTest(StrEnum):
    LOADING = "Loading"
    TRANSFER = "Transfer"
    STORAGE = "Storage"
    FRESH = "Fresh weights"
    F32 = "F32"
    F16 = "F16"
    Q8_0 = "Q8_0"
    Q4_0 = "Q4_0"
    Q4_K = "Q4_K"
    F16_BATCH = "F16 batch"
    Q8_0_BATCH = "Q8_0 batch"
    TOGETHER = "All at once"


# One run of each of these, on a device that has the machine to itself, is most of an iteration.
ALONE = tuple(test for test in DeviceTest if test not in (DeviceTest.LOADING, DeviceTest.TOGETHER))


class HardwareFault(StrEnum):
    TRANSFER = "transfer"
    STORAGE = "storage"
    COMPUTE = "compute"


class Symptom(StrEnum):
    WRITTEN = "the data was damaged on its way to the device"
    READ = "the data was damaged on its way back from the device"
    FETCHED = "a stored weight was right, but reached the cores wrong"
    DISCONNECTED = "the connection broke, went silent or carried nonsense"
    STUCK = "the same bits stayed wrong when written again"
    CHANGED = "the data had arrived intact, and changed in memory"
    MISCALCULATED = "the stored weights were right, and the product was wrong once"
    SLIPPED = "a short product was wrong once, by its arithmetic or by a weight fetched wrong"
    REPEATED = "the stored weights were right, and the product was wrong again when repeated"
    CRASHED = "the device crashed or hung"

    @property
    def fault(self) -> HardwareFault:
        if self in (Symptom.STUCK, Symptom.CHANGED):
            return HardwareFault.STORAGE
        if self in (Symptom.MISCALCULATED, Symptom.SLIPPED, Symptom.REPEATED, Symptom.CRASHED):
            return HardwareFault.COMPUTE
        return HardwareFault.TRANSFER


@dataclass(frozen=True)
class Difference:
    place: int  # a matmul's column, or else a byte's offset
    expected: float
    found: float


@dataclass(frozen=True)
class Mismatch:
    """One failed run. A device that ended it without an answer has no differences."""

    symptom: Symptom
    wrong: int = 0  # columns or bytes
    compared: int = 0
    differences: tuple[Difference, ...] = ()  # the first few
    is_product: bool = False
    correlation: float | None = None  # of a matmul's result with the expected one
    flipped_bit: bool = False


@dataclass(frozen=True)
class CheckRun:
    test: DeviceTest
    mismatch: Mismatch | None = None
    moved_bytes: int = 0  # read back and compared
    multiplied_bytes: int = 0  # of weights
