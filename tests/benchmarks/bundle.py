"""The built bundle, moved to another folder, does the main job for a new user.

Run ./run bundle first. This needs the network, Xvfb and xdotool, and exits 1 if a step fails.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

BUILT = Path(__file__).parents[2] / "dist" / "elbowroom"
QUESTION = "What is the capital of France?"


@contextmanager
def timed(label):
    start = time.perf_counter()
    yield
    print(f"{label}: {time.perf_counter() - start:.2f} s")


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def output(*command):
    return subprocess.check_output(command, text=True, timeout=600)


def wait_until(condition, what):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, f"no {what}"
        time.sleep(0.02)
    return found


def command_line(program):
    with timed("Take the starter and reply"):
        lines = output(program, "chat", "starter", QUESTION, "--temperature", "0", "--json")
    events = [json.loads(line) for line in lines.splitlines()]
    assert "Paris" in "".join(event.get("text", "") for event in events), events
    with timed("Plan"):
        assert json.loads(output(program, "plan", "starter", "--json"))["fits"]
    assert "SmolLM2" in output(program, "models", "list")
    assert "Balanced" in output(program, "presets", "list")


def window(program):
    def find():
        search = ["xdotool", "search", "--onlyvisible", "--name", "Elbowroom"]
        return subprocess.run(search, capture_output=True, text=True).stdout.split()

    def replied():
        names = output(program, "chats", "list").splitlines()
        if names:  # The window samples at random, so any finished reply will do.
            reply = json.loads(output(program, "chats", "export", names[0], "--json"))["messages"][
                -1
            ]
            return reply["ending"] == "stop" and reply["text"]
        return None

    with running(program), timed("Open the window"):
        wait_until(find, "window")
    with running(program, "starter", stderr=subprocess.PIPE, text=True) as process:
        found = wait_until(find, "window")[0]
        time.sleep(2)  # as a person would, while the model is read
        output("xdotool", "windowfocus", "--sync", found, "type", QUESTION)
        output("xdotool", "key", "Return")
        text = wait_until(replied, "reply in the window")
        process.terminate()
        complaints = process.communicate()[1]
    assert "Traceback" not in complaints, complaints
    print(f"The window replies: {text[:60]!r}")


def main():
    if not BUILT.is_dir():
        sys.exit("There is no bundle. Run ./run bundle first.")
    files = [path for path in BUILT.rglob("*") if not path.is_symlink()]
    print(f"Size: {sum(path.stat().st_size for path in files) / 2**20:.0f} MiB")
    for name in ("PYTHONPATH", "QT_QPA_PLATFORM", "WAYLAND_DISPLAY"):
        os.environ.pop(name, None)
    screen = ["Xvfb", "-displayfd", "1", "-screen", "0", "1440x900x24", "-noreset"]
    with tempfile.TemporaryDirectory() as folder, running(*screen, stdout=subprocess.PIPE) as xvfb:
        os.environ["DISPLAY"] = f":{int(xvfb.stdout.readline())}"
        os.environ["ELBOWROOM_HOME"] = str(Path(folder, "home"))
        program = shutil.copytree(BUILT, Path(folder, "Mes applis é"), symlinks=True) / "elbowroom"
        os.chdir(folder)
        command_line(program)
        window(program)


if __name__ == "__main__":
    main()
