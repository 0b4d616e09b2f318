"""Take the README's screenshot: a real chat with a small model, in the real window.

It shows timings, so take it on a quiet machine.
"""

from pathlib import Path

from elbowroom.ui.application import create_application
from elbowroom.ui.style import theme
from elbowroom.ui.window_state import restored_window
from tests.benchmarks.display import private_display, wait
from tests.benchmarks.window import PATIENCE_S, ask
from tests.support.real_models import smol

TARGET = Path(__file__).parents[2] / "docs" / "screenshot.png"
EARLIER = ("Suggest a name for a sailing boat.", "Plan three days in Lisbon.")
SHOWN = "Write a Python function for the factorial of a number, then explain it briefly."


def main():
    with private_display():
        application = create_application()
        window = restored_window(smol("360M", "Q4_0"))
        theme.current().set_mode("light")
        window.show()
        window.start_slow_parts()
        wait(5)  # for the expected speed
        for text, most in (*((each, 20) for each in EARLIER), (SHOWN, 300)):
            window.session.set_values({"temperature": 0, "max_tokens": most})
            ask(window, text)
            wait(PATIENCE_S, window.session.done)
        window.session.set_values({"temperature": None, "max_tokens": None})
        wait(4)
        window.grab().save(str(TARGET))
        print(TARGET)
        window.close()
        application.shutdown()


if __name__ == "__main__":
    main()
