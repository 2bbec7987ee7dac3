"""The package's syntax trees, for tests of rules that hold across all its modules."""

import ast
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "cloning"


@cache
def parse_modules():
    """Return each module's syntax tree, keyed by its path within the package."""
    paths = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    return {path.relative_to(PACKAGE_DIRECTORY).as_posix(): ast.parse(path.read_bytes()) for path in paths}


def list_imported_packages():
    """Return the top-level packages that any module imports."""
    module_names = set()
    for tree in parse_modules().values():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                module_names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module_names.add(node.module)
    return {name.partition(".")[0] for name in module_names}
