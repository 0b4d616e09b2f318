from elbowroom.ui.widgets.progress import ProgressBar


def test_a_new_value_is_painted_later_and_once(qtbot):
    painted = []

    class Watched(ProgressBar):
        def paintEvent(self, _):
            painted.append(self.value())

    qtbot.addWidget(bar := Watched("Progress"))
    bar.show()
    qtbot.waitUntil(lambda: bool(painted))
    painted.clear()
    bar.setValue(40)
    bar.setValue(80)
    assert not painted
    qtbot.waitUntil(lambda: painted == [80])
