import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QFontMetrics, QTextDocumentFragment

from elbowroom.ui.style import theme
from elbowroom.ui.style.colours import DARK, LIGHT
from elbowroom.ui.style.icons import icon
from elbowroom.ui.widgets.controls import tooltip


def luminance(name):
    parts = QColor(name).getRgbF()[:3]
    linear = [p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts]
    return sum(w * p for w, p in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@pytest.mark.parametrize("colours", [LIGHT, DARK])
def test_text_meets_wcag_contrast(colours):
    texts = ("text", "muted", "accent", "good", "warning", "danger")
    pairs = [(text, ground) for text in texts for ground in ("page", "panel", "raised", "sunken")]
    pairs += [("on_accent", "accent"), *((n, f"{n}_soft") for n in ("accent", "warning", "danger"))]
    for pair in pairs:
        low, high = sorted(luminance(getattr(colours, name)) for name in pair)
        assert (high + 0.05) / (low + 0.05) >= 4.5, pair


def test_an_icon_follows_the_theme():
    dot = icon("circle-fill", "text")
    for mode, colours in (("light", LIGHT), ("dark", DARK)):
        theme.current().set_mode(mode)
        assert dot.pixmap(32).toImage().pixelColor(16, 16).name() == colours.text


def test_a_tooltip_stays_text():
    text = "<img src=x> & List<String>"
    assert QTextDocumentFragment.fromHtml(tooltip(text)).toPlainText() == text


def test_the_system_is_followed_unless_the_user_has_chosen(qapp, monkeypatch):
    """Without a desktop, Qt ignores `setColorScheme`, so this stands in for one."""
    hints = qapp.styleHints()

    def desktop_turns(scheme):
        monkeypatch.setattr(hints, "colorScheme", lambda: scheme)
        hints.colorSchemeChanged.emit(scheme)
        return qapp.palette().base().color().name()

    theme.current().set_mode("system")
    assert desktop_turns(Qt.ColorScheme.Dark) == DARK.page
    assert desktop_turns(Qt.ColorScheme.Light) == LIGHT.page
    theme.current().set_mode("light")
    assert desktop_turns(Qt.ColorScheme.Dark) == LIGHT.page
    theme.current().set_mode("system")
    assert theme.colours() is DARK


def test_a_script_without_a_font_prints_nothing(qapp, qtlog):
    assert QFontMetrics(qapp.font()).horizontalAdvance("\u0710\u0712 \u0780\u0781 \u07ca")
    assert qtlog.records == []
