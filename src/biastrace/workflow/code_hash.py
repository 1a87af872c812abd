"""A hash of the library code that a script uses, so that editing that code reruns its jobs.

Imports are followed through the package. Comments, docstrings and layout do not count.
"""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from biastrace.core.files import file_sha256, json_sha256

PACKAGE = Path(__file__).parents[1]


@cache
def code_hash(script: Path, *modules: str) -> str:
    """`modules` are those that the script loads by name."""
    code = {}
    for file in used_files(script, *modules):
        name = file.relative_to(PACKAGE).as_posix() if file != script else "script"
        code[name] = _parse(file)[0] if file.suffix == ".py" else file_sha256(file)
    return json_sha256(code)


def used_files(script: Path, *modules: str) -> set[Path]:
    """The script, the modules that it reaches, and the templates beside them."""
    used, waiting = {script}, [*_parse(script)[1], *modules]
    while waiting:
        for file in _module_files(waiting.pop()):
            if file not in used:
                used.update([file, *file.parent.glob("templates/*.*")])
                waiting.extend(_parse(file)[1])
    return used


def _module_files(name: str) -> Iterator[Path]:
    package, *parts = name.split(".")
    if package == PACKAGE.name:
        for depth in range(len(parts) + 1):
            path = PACKAGE.joinpath(*parts[:depth])
            yield from (f for f in (path / "__init__.py", path.with_suffix(".py")) if f.is_file())


@cache
def _parse(file: Path) -> tuple[str, list[str]]:
    """The code that runs, in a normal form, and the modules that it imports."""
    tree = _DropWhatNeverRuns().visit(ast.parse(file.read_bytes()))
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [f"{node.module}.{alias.name}" for alias in node.names]
    return ast.unparse(tree), imports


class _DropWhatNeverRuns(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_If(self, node: ast.If) -> ast.AST | None:
        if isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING":
            return None
        return self.generic_visit(node)
