"""Rules that hold for the whole package's source."""

import ast
import re
from pathlib import Path

import grimp

PACKAGE = Path(__file__).parents[1] / "memesift"
FLAG = re.compile(r"(?<![\w-])--[a-z]{2}")
WHOLE_COMMAND = re.compile(r"\b(memesift [a-z]+|it with: )")
# These speak to someone who is in a shell.
FOR_A_SHELL = ("cli/", "moderation/service/", "_core/spelling.py")


def messages(file):
    """Yield the line and the source of each statement that holds a text, but for docstrings."""
    source = file.read_text("utf-8")
    for statement in ast.walk(ast.parse(source)):
        is_simple = isinstance(statement, ast.stmt) and not hasattr(statement, "body")
        is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if is_simple and not is_docstring:
            texts = [node.value for node in ast.walk(statement) if isinstance(node, ast.Constant)]
            yield statement.lineno, " ".join(text for text in texts if isinstance(text, str))


def test_the_library_spells_flags_only_in_whole_commands():
    faults = []
    for file in PACKAGE.rglob("*.py"):
        name = file.relative_to(PACKAGE).as_posix()
        if not name.startswith(FOR_A_SHELL):
            for line, text in messages(file):
                if FLAG.search(text) and not WHOLE_COMMAND.search(text):
                    faults.append(f"{name}:{line}: {text}")
    assert faults == []


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph("memesift", cache_dir=None)
    in_a_cycle = []
    for module in graph.modules:
        imported = graph.find_modules_directly_imported_by(module)
        if any(graph.chain_exists(importer=other, imported=module) for other in imported - {module}):
            in_a_cycle.append(module)
    assert in_a_cycle == []
