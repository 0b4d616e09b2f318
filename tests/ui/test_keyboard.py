from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QWidget

from elbowroom.chat.presets import Presets
from elbowroom.ui.session import State
from elbowroom.ui.widgets.dialogs import NameDialog
from tests.support.window import enter, send, wait_for

BACK = Qt.Key.Key_Backtab


def press(*keys):
    for key in keys:
        QTest.keyClick(QApplication.focusWidget(), key)
    return QApplication.focusWidget()


def test_a_refusal_is_fixed_from_the_message_box(qtbot, start, endless_model):
    window = start(endless_model)
    session, composer = window.session, window.workspace.pane.composer
    session.set_values({"memory_limit": 2**20, "max_tokens": 2})
    send(window, "Hello")
    wait_for(qtbot, composer.problem.fix_button.isVisible)
    assert composer.problem.label.text().startswith("Not sent. The model does not fit")
    assert press(BACK, BACK) is composer.problem.fix_button
    assert press(Qt.Key.Key_Return) is composer.box
    assert not composer.problem.isVisible()
    with qtbot.waitSignal(session.done, timeout=60_000):
        press(Qt.Key.Key_Return)


def test_escape_leaves_the_library(start, endless_model):
    workspace = start(endless_model).workspace
    workspace.show_library()
    assert press(Qt.Key.Key_Escape) is workspace.pane.composer.box


def test_a_refusal_goes_once_the_model_fits(qtbot, start, endless_model):
    window = start(endless_model)
    session, problem = window.session, window.workspace.pane.composer.problem
    session.set_values({"memory_limit": 2**20})
    send(window, "Hello")
    wait_for(qtbot, problem.isVisible)
    session.set_values({"memory_limit": None})
    wait_for(qtbot, lambda: session.state is State.PLANNED)
    assert not problem.isVisible()


def test_a_late_widget_is_in_its_place_and_removing_it_keeps_the_focus(
    qtbot, start, endless_model, tmp_path
):
    composer = start(endless_model).workspace.pane.composer
    (tmp_path / "a.txt").write_text("text")
    composer.files.add([tmp_path / "a.txt"])
    wait_for(qtbot, lambda: composer.files.tokens)
    qtbot.wait(1)
    assert press(BACK).accessibleName() == "Remove a.txt"
    assert (press(Qt.Key.Key_Return), composer.files.slots) == (composer.box, [])


def test_f6_goes_round_the_panels_that_are_shown(start, endless_model):
    window = start(endless_model)
    box = window.workspace.pane.composer.box
    assert window.inspector.isAncestorOf(press(Qt.Key.Key_F6))
    assert window.left.isAncestorOf(press(Qt.Key.Key_F6))
    assert press(Qt.Key.Key_F6) is box
    window.toggle_inspector()
    assert window.left.isAncestorOf(press(Qt.Key.Key_F6))


def test_tab_reaches_every_control_once_from_left_to_right(qtbot, start, endless_model):
    window = start(endless_model)
    window.inspector.show_settings()
    wait_for(qtbot, lambda: window.session.state is State.PLANNED)
    controls = {
        each.focusProxy() or each
        for each in window.splitter.findChildren(QWidget)
        if each.isVisible() and each.isEnabled() and each.focusPolicy() & Qt.FocusPolicy.TabFocus
    }
    press(Qt.Key.Key_F6)
    reached = [
        QApplication.focusWidget(),
        *(press(Qt.Key.Key_Tab) for _ in range(len(controls) - 1)),
    ]
    assert set(reached) == controls
    panels = [
        next(n for n in range(3) if window.splitter.widget(n).isAncestorOf(each))
        for each in reached
    ]
    assert panels == sorted(panels)


def test_saving_a_preset_asks_for_a_name_once_and_then_saves_in_place(start, endless_model):
    window = start(endless_model)
    for temperature in (0.3, 0.4):
        window.session.set_values({"temperature": temperature})
        window.workspace.presets.save()
        if temperature == 0.3:
            enter(window.findChild(NameDialog).field, "Mine")
        assert Presets().get("Mine").values["temperature"] == temperature
