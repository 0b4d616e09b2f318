import threading

from PySide6.QtCore import QObject

from elbowroom.errors import UserError
from elbowroom.ui.background import Background, shut_down


def refuse(_):
    raise UserError("No.")


def test_serial_outcomes_arrive_in_order_on_the_ui_thread(qtbot):
    owner, heard = QObject(), []
    background = Background(owner, "serial")

    def hear(outcome="cancelled"):
        heard.append((str(outcome), threading.current_thread()))

    for work in (lambda _: 1, refuse, lambda _: 1 / 0, lambda c: (c.set(), c.check())):
        background.start(work, hear, hear, hear)
    qtbot.waitUntil(lambda: not background.busy)
    texts, threads = zip(*heard, strict=True)
    assert texts[:2] == ("1", "No.") and "ZeroDivision" in texts[2] and texts[3] == "cancelled"
    assert set(threads) == {threading.main_thread()}


def test_the_latest_request_wins(qtbot):
    owner, heard = QObject(), []
    background = Background(owner, "latest")
    for number in range(20):
        background.start(lambda _, number=number: number, heard.append)
    qtbot.waitUntil(lambda: not background.busy)
    qtbot.wait(20)
    assert heard == [19]


def test_shutting_down_cancels_and_silences(qtbot):
    owner, heard = QObject(), []
    cancel = Background(owner).start(lambda cancel: cancel.wait(), heard.append)
    shut_down(owner)
    qtbot.wait(20)
    assert cancel.is_set() and not heard
