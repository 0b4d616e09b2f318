import pytest

from elbowroom.chat.history import History


@pytest.fixture
def history(home):
    with History() as history:
        yield history
