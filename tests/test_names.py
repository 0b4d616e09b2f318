"""A name leads to one place, and a folder can be read at a glance."""

import ast
from collections import Counter, defaultdict
from pathlib import Path

APP = Path(__file__).parents[1] / "app"
MODULES = sorted(APP.rglob("*.py"))


def test_no_public_class_name_is_defined_twice():
    homes = defaultdict(list)
    for module in MODULES:
        for node in ast.walk(ast.parse(module.read_bytes())):
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(module.relative_to(APP).as_posix())
    assert "Plan" in homes
    assert {name: places for name, places in homes.items() if len(places) > 1} == {}


def test_no_folder_has_more_than_20_modules():
    counts = Counter(module.parent for module in MODULES if module.name != "__init__.py")
    assert counts[APP / "elbowroom"]
    assert {folder: count for folder, count in counts.items() if count > 20} == {}
