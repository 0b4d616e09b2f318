from elbowroom.devices import system
from elbowroom.sizes import MIB
from tests.support.window import wait_for


def test_the_warning_and_the_latency_graph_stay_in_view(qtbot, start, tiny_model, monkeypatch):
    window = start(tiny_model)
    window.resize(1280, 720)
    window.session.load()
    monitor = window.inspector.monitor
    wait_for(qtbot, lambda: window.session.loaded and monitor.latency_graph)
    monkeypatch.setattr(system, "available_memory", lambda: 300 * MIB)
    wait_for(qtbot, monitor.warning.isVisible)
    qtbot.wait(200)
    for widget in (monitor.warning, monitor.latency_graph.plot):
        assert widget.isVisible()
        assert window.rect().contains(widget.mapTo(window, widget.rect().bottomLeft()))
