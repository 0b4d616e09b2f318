import pytest

from tests.support import other_apps

hub, user = other_apps.hub, other_apps.user


@pytest.fixture
def shown(qtbot, session):
    def show(kind, size=(900, 640)):
        widget = kind(session)
        qtbot.addWidget(widget)
        widget.resize(*size)
        with qtbot.waitActive(widget):
            widget.show()
            widget.activateWindow()
        return widget

    return show
