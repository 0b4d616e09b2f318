"""A pyqtgraph view with fixed axes, the theme's colours and a value under the pointer."""

from collections.abc import Callable
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QFont, QMouseEvent
from PySide6.QtWidgets import QGraphicsItem, QToolTip, QWidget

from elbowroom.ui import theme
from elbowroom.ui.widgets import column, tooltip

Ticks = list[tuple[float, str]]


class Plot(QWidget):
    """`describe` gives the text for a place on the horizontal axis."""

    def __init__(self, describe: Callable[[float], str]) -> None:
        super().__init__()
        self._describe = describe
        self._ticks: tuple[Ticks, Ticks] = ([], [])
        self._font = QFont(self.font())
        self._font.setPointSizeF(self._font.pointSizeF() * 0.8)
        self._view = pg.GraphicsView()
        self._view.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self._view.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        # A PlotItem would also build menus and buttons that are never shown.
        grid = pg.GraphicsLayout()
        grid.setContentsMargins(0, 6, 14, 0)
        grid.setSpacing(0)
        self._box = pg.ViewBox(enableMenu=False, enableMouse=False, defaultPadding=0)
        self._box.disableAutoRange()
        self._left, self._bottom = pg.AxisItem("left"), pg.AxisItem("bottom")
        for axis in (self._left, self._bottom):
            axis.linkToView(self._box)
            axis.setStyle(
                tickFont=self._font, tickLength=0, tickTextOffset=4, hideOverlappingLabels=False
            )
            axis.setCacheMode(QGraphicsItem.CacheMode.DeviceCoordinateCache)
        self._left.setWidth(self.fontMetrics().horizontalAdvance("000 MiB") + 5)
        self._bottom.setHeight(self.fontMetrics().height() + 5)
        grid.addItem(self._left, 0, 0)
        grid.addItem(self._box, 0, 1)
        grid.addItem(self._bottom, 1, 1)
        self._view.setCentralItem(grid)
        self._guides = self.add(pg.PlotCurveItem(connect="pairs"))
        self._pointer = self.add(pg.PlotCurveItem())
        self._pointer.setZValue(10)
        self.setLayout(column(self._view))
        self.setMouseTracking(True)

    def add(self, item: Any) -> Any:
        self._box.addItem(item, ignoreBounds=True)
        return item

    def add_caption(self, anchor: tuple[float, float]) -> Any:
        caption = self.add(pg.TextItem(anchor=anchor))
        caption.setFont(self._font)
        caption.textItem.document().setDocumentMargin(2)
        caption.textItem.setCacheMode(QGraphicsItem.CacheMode.DeviceCoordinateCache)
        return caption

    def set_axes(self, across: Ticks, up: Ticks, top: float) -> bool:
        """Whether anything changed. The horizontal range runs from the first tick to the last."""
        if (across, [*up, (top, "")]) == self._ticks:
            return False
        self._ticks = across, [*up, (top, "")]
        left, right = across[0][0], across[-1][0]
        self._box.setRange(xRange=(left, right), yRange=(0, top))
        self._bottom.setTicks([across])
        self._left.setTicks([up])
        self._guides.setData([left, right] * len(up), [y for y, _ in up for _ in range(2)])
        return True

    def recolour(self) -> None:
        colours = theme.colours()
        self._view.setBackground(colours.panel)
        self._guides.setPen(colours.border)
        self._pointer.setPen(colours.text)
        self._left.setPen(pg.mkPen(None))
        self._bottom.setPen(colours.border)
        for axis in (self._left, self._bottom):
            axis.setTextPen(colours.muted)
            axis.setTickPen(colours.panel)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        x = self._box.mapSceneToView(event.position()).x()
        (left, right), (_, top) = self._box.viewRange()
        text = self._describe(x) if left <= x <= right else ""
        self._pointer.setData([x, x], [0, top])
        self._pointer.setVisible(bool(text))
        QToolTip.showText(event.globalPosition().toPoint(), tooltip(text), self)

    def leaveEvent(self, _: QEvent) -> None:
        self._pointer.hide()
