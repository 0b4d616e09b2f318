import pytest

from elbowroom.hardware_check import device_check
from elbowroom.hardware_check.run import check_hardware
from elbowroom.progress import Cancel
from elbowroom.settings import LoadSettings
from elbowroom.sizes import MIB
from tests.support.asking import lender


@pytest.fixture
def check(runtime, monkeypatch):
    """On a little memory, to be quick."""
    monkeypatch.setattr(device_check, "_wanted", lambda _: 8 * MIB)

    def check(model=None, iterations=3, on_update=lambda *_: None, cancel=None, **values):
        settings = LoadSettings(threads=1, **values)
        return check_hardware(runtime, model, settings, iterations, on_update, cancel or Cancel())

    return check


@pytest.fixture(scope="module")
def remote():
    with lender() as (address, _):
        yield address
