"""The suite runs no benchmark, and mypy reads none, so a changed signature would go unseen."""

import ast
import inspect
from importlib import import_module
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("benchmarks").glob("*.py")), ids=lambda path: path.stem
)
def test_a_benchmark_calls_what_it_imports_with_the_right_arguments(path):
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("elbowroom"):
            module = import_module(node.module)
            for alias in node.names:
                found = getattr(module, alias.name, None)
                if found is None:
                    found = import_module(f"{node.module}.{alias.name}")
                imported[alias.asname or alias.name] = found
    for node in nodes:
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in imported:
            keywords = {each.arg: each.value for each in node.keywords}
            if None not in keywords and not any(isinstance(a, ast.Starred) for a in node.args):
                called = imported[node.func.id]
                function = called.__init__ if inspect.isclass(called) else called
                if inspect.isfunction(function):
                    own = [None] * inspect.isclass(called)
                    inspect.signature(function).bind(*own, *node.args, **keywords)
