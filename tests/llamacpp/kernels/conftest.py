from dataclasses import replace

import pytest

from elbowroom.llamacpp import backends
from elbowroom.llamacpp.kernels.abi import LEVELS
from elbowroom.llamacpp.kernels.native import usable_levels


@pytest.fixture(params=LEVELS, ids=lambda level: level.name)
def level(request):
    backends.start()
    if request.param not in usable_levels():
        pytest.skip("this processor cannot run it")
    return replace(request.param, batches_only=())
