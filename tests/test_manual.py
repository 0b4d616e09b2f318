"""The manual agrees with the code. `./run python -m tests.test_manual` rewrites its reference."""

import re
from pathlib import Path

from elbowroom.settings import DEFAULTS, ChatSettings, LoadSettings
from elbowroom.validation import allowed

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs" / "settings.md"
GROUPS = {
    "Load settings": (LoadSettings, "Changing one loads the model again, with the next message."),
    "Reply settings": (ChatSettings, "These apply to the next reply."),
}


def settings_page():
    lines = [
        "# Settings",
        "",
        "The window, presets and the command line share these. As an option, `gpu_layers` is",
        "`--gpu-layers`, a switch is turned off by `--no-` before its name, and a list is given by",
        "repeating the option. `auto` makes a number or a choice automatic again.",
    ]
    for title, (group, summary) in GROUPS.items():
        lines += ["", f"## {title}", "", summary, "", "| Name | Meaning | Values | Default |"]
        lines.append("| --- | --- | --- | --- |")
        for name, setting in group.declared().items():
            default = {None: setting.automatic.lower(), True: "on"}.get(DEFAULTS[name], "none")
            if setting.usual is not None:
                default = f"the model's, else {setting.usual:g}"
            lines.append(f"| `{name}` | {setting.help} | {allowed(setting)} | {default} |")
    return "\n".join(lines) + "\n"


def test_the_settings_reference_is_current():
    assert REFERENCE.read_text("utf-8") == settings_page()


def test_every_link_leads_to_a_file_and_every_page_is_listed():
    pages = sorted((ROOT / "docs").glob("*.md"))
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in pages if f"docs/{page.name}" not in readme] == []


if __name__ == "__main__":
    REFERENCE.write_text(settings_page(), "utf-8")
