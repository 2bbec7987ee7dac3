"""Resolves a drive script's imports, to interpreted modules of its repository or to library names."""

import ast
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from cloning.errors import CloningError
from cloning.models.importers.drive_scripts.effects import EffectTracker, get_member, get_path
from cloning.models.importers.drive_scripts.sources import find_module, parse_script
from cloning.models.importers.drive_scripts.values import LibraryName, Scope, Value

MAX_FILES = 30
# A star import from a library is assumed not to rebind a name that has one of these values.
_STABLE_IMPORT = re.compile(r"\w+|PIL\.Image|io\.BytesIO|keras\..*")
_SHADOWED_BUILTINS = ("min", "max", "abs", "round")  # `from numpy import *` rebinds these

type BlockRunner = Callable[[Sequence[ast.stmt], Scope], bool]


class ModuleImporter:
    """Interprets each module under `root` once, with `run_block`."""

    def __init__(self, script: Path, root: Path, effects: EffectTracker, run_block: BlockRunner) -> None:
        self._script = script
        self._root = root
        self._effects = effects
        self._run_block = run_block
        self._modules: dict[Path, Scope] = {}

    def run_module(self, file: Path, module_name: str = "") -> Scope:
        """Return the module's scope, interpreting `file` on first use."""
        if file not in self._modules:
            if len(self._modules) >= MAX_FILES:
                raise CloningError(f"{self._effects.location}: the imports exceed the limit of {MAX_FILES} files")
            self._modules[file] = Scope(file, variables={"__name__": module_name or file.stem})
            self._run_block(parse_script(file).body if file.exists() else [], self._modules[file])
        return self._modules[file]

    def run_import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> dict[str, Value]:
        """Return the names that the import binds, with their values."""
        bindings = {}
        for alias in node.names:
            if isinstance(node, ast.Import):
                modules = self._import_modules(alias.name.split("."), 0, scope)
                bindings[alias.asname or alias.name.partition(".")[0]] = modules[-1 if alias.asname else 0]
                continue
            *_, module, member = self._import_modules([*(node.module or "").split("."), alias.name], node.level, scope)
            if alias.name == "*":
                return _resolve_star_import(node, module, scope)
            is_missing = get_path(member).startswith(".")
            bindings[alias.asname or alias.name] = scope.create_unknown(node, "fails") if is_missing else member
        return bindings

    def _import_modules(self, names: list[str], level: int, scope: Scope) -> list[Value]:
        """Return each module along a dotted path, from the repository if it has one of that name."""
        if level:
            directories = scope.file.parents[level - 1 : level]
        else:
            directories = (self._script.parent, scope.file.parent, self._root)
        file = find_module(names[0], directories, self._root)
        if file and self._effects.has_changed_sys_path and set(self._root.rglob(f"{names[0]}.py")) - {file}:
            raise CloningError(
                f"{self._effects.location}: sys.path is changed, and several files are named {file.name}"
            )
        modules: list[Value] = [self.run_module(file) if file else LibraryName("_" * level + names[0])]
        for name in names[1:]:
            package = modules[-1]
            if isinstance(package, Scope) and package.file.name == "__init__.py" and name not in package.variables:
                file = find_module(name, [package.file.parent], self._root)
                if file:
                    package.variables[name] = self.run_module(file)
            modules.append(get_member(package, name))
        return modules


def _resolve_star_import(node: ast.ImportFrom, module: Value, scope: Scope) -> dict[str, Value]:
    """Return the bindings of `from module import *`. A name that it may or may not rebind becomes unknown."""
    if isinstance(module, Scope):
        has_export_list = "__all__" in module.variables
        cause = scope.create_unknown(node, "may rebind a name")
        return {
            name: cause if has_export_list and name in scope.variables else value
            for name, value in module.variables.items()
            if not name.startswith("_")
        }
    if get_path(module) == "keras.models":
        return {name: get_member(module, name) for name in ("load_model", "model_from_json")}
    if get_path(module).startswith("keras."):
        return {}
    names = [name for name, value in scope.variables.items() if not _STABLE_IMPORT.fullmatch(get_path(value))]
    cause = scope.create_unknown(node, "may rebind any name")
    return {name: cause for name in (*names, *_SHADOWED_BUILTINS) if name != "__name__"}
