"""Listing 200 and 2,000 models in the window: the first time, and after a restart.

Reading a header costs in proportion to its vocabulary, so there are two kinds of sparse file:
SmolLM2's real header (49,152 tokens), and one as large as Qwen's (151,936).
"""

import os
import tempfile
import time
from pathlib import Path

import gguf

from tests.support import real_models, shapes

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")


def fill(folder, count, model):
    with model.open("rb") as file:
        header = file.read(gguf.GGUFReader(model).data_offset)
    for index in range(count):
        path = folder / f"maker-{index % 20}" / f"model-{index}-GGUF" / f"model-{index}-Q8_0.gguf"
        path.parent.mkdir(parents=True)
        path.write_bytes(header)
        os.truncate(path, model.stat().st_size)


def with_large_vocabulary(path):
    def add(writer):
        writer.add_array("large.tokens", [f"t{index}" for index in range(151_936)])
        writer.add_token_merges([f"m {index}" for index in range(151_387)])

    return shapes.tiny(path, extra=add)


def open_page(count):
    """Seconds until every name shows and until every detail is known, and the longest stall."""
    from PySide6.QtCore import QEventLoop, Qt, QTimer

    from elbowroom.ui.library.page import LibraryPage
    from elbowroom.ui.library.state import library_of
    from elbowroom.ui.session import Session

    session, loop = Session(), QEventLoop()
    library = library_of(session)
    named, stall = None, 0.0
    start = last = time.perf_counter()

    def tick():
        nonlocal named, stall, last
        now = time.perf_counter()
        stall, last = max(stall, now - last), now
        if named is None and len(page.installed.rows.items) >= count:
            named = now - start
        if named and len(library.details) >= count:
            loop.quit()

    page = LibraryPage(session)
    page.resize(1000, 800)
    page.show()
    clock = QTimer(interval=5, timerType=Qt.TimerType.PreciseTimer, timeout=tick)
    clock.start()
    loop.exec()
    clock.stop()
    page.close()
    session.close()
    return named, last - start, stall


def main():
    from elbowroom.models.library.collection import add_folder
    from elbowroom.ui.application import create_application
    from elbowroom.ui.style import theme
    from elbowroom.ui.style.icons import icon

    application = create_application()
    # The main window has done both before the page can be opened.
    theme.current()
    icon("cube")
    for scale, vocabulary in ((1, "49k"), (10, "49k"), (1, "152k")):
        with tempfile.TemporaryDirectory() as home:
            os.environ["ELBOWROOM_HOME"] = home
            count, folder = 200 * scale, Path(home) / "elsewhere"
            model = real_models.smol("135M")
            if vocabulary == "152k":
                model = with_large_vocabulary(Path(home) / "large.gguf")
            fill(folder, count, model)
            add_folder(folder)
            for when, target in (("first time", 3.0), ("later", 0.1)):
                named, whole, stall = open_page(count)
                print(
                    f"{count:,} models of {vocabulary} tokens, {when}: {whole * 1000:,.0f} ms "
                    f"(target: {target * scale * 1000:,.0f} ms); "
                    f"names after {named * 1000:.0f} ms; "
                    f"longest stall {stall * 1000:.0f} ms (target: 50 ms)"
                )
    application.shutdown()


if __name__ == "__main__":
    main()
