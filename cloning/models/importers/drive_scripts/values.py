"""The symbolic values of a drive script, other than constants, images and predictions."""

import ast
import builtins
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

type Value = object  # a constant, a tuple of values, or an instance of a class below or in `signals`
type FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass(eq=False)
class Unknown:
    """The result of code outside the allowlist. The script is rejected if one reaches the steering."""

    reason: str  # starts with the file and line


class Mutable:
    """An object that skipped code can modify in place."""

    last_write: Unknown | None = None  # set by any code that may have changed the object in place


class MutableList(Mutable, list[Value]):
    """A list, or a one-dimensional array of constants."""


class MutableDict(Mutable, dict[Value, Value]):
    """A dictionary with constant keys."""


@dataclass(eq=False)
class Model(Mutable):
    """A Keras model that the script has loaded."""

    file_name: str | None = None  # if the script gives it as a constant


@dataclass(frozen=True)
class EncodedFrame:
    """The camera frame before decoding: as base64 text, as JPEG bytes, or in a buffer."""

    shape: tuple[int, ...]
    keras_version: tuple[int, ...]  # indicates the age of the author's other libraries, whose defaults have changed


@dataclass(frozen=True)
class LibraryName:
    """A module, function or constant from outside the script's repository."""

    path: str  # fully qualified, such as "numpy.asarray" or "builtins.float"; ".name" for a method


@dataclass(eq=False)
class Scope:
    """The variables of a module, of one function call, or of a stateless class and all of its instances."""

    file: Path
    parent: "Scope | None" = None
    variables: dict[str, Value] = field(default_factory=dict)
    global_names: set[str] = field(default_factory=set)
    is_class: bool = False
    global_writes: dict[str, Unknown] = field(default_factory=dict)  # these outlive the call
    escaped_names: dict[str, Unknown] = field(default_factory=dict)  # skipped functions may modify their values
    volatile_names: dict[str, Unknown] = field(default_factory=dict)  # skipped functions may rebind them
    early_return: Unknown | None = None  # skipped code that may have returned
    result: Value = None

    def get_owner(self, name: str) -> "Scope":
        """Return the scope in which an assignment binds `name`."""
        return self.get_module() if name in self.global_names else self

    def get_module(self) -> "Scope":
        return self.parent.get_module() if self.parent else self

    def get_variable(self, node: ast.Name) -> Value:
        """Resolve a name in this scope, the enclosing scopes and the builtins."""
        owner = self.get_owner(node.id)
        if node.id in owner.variables:
            return owner.variables[node.id]
        if owner.parent:
            return owner.parent.get_variable(node)
        is_builtin = hasattr(builtins, node.id)
        return LibraryName(f"builtins.{node.id}") if is_builtin else self.create_unknown(node, "is not defined")

    def create_unknown(self, node: ast.AST, reason: str = "is not supported") -> Unknown:
        """Return an Unknown whose message has the location and code of `node`, followed by `reason`."""
        return Unknown(f"{self.file}, line {getattr(node, 'lineno', 1)}: `{_format_code(node)}` {reason}")


@dataclass(eq=False)
class Function:
    """A function or lambda that the script defines, with its enclosing scope."""

    node: FunctionNode
    scope: Scope
    defaults: dict[str, Value] = field(default_factory=dict)
    bound_arguments: tuple[Scope, ...] = ()  # `self`, for a method

    def create_scope(self, arguments: dict[str, Value], missing: Unknown) -> Scope:
        """Return the scope of one call. A parameter that is not in `arguments` has the value `missing`."""
        names = [node.arg for node in ast.iter_child_nodes(self.node.args) if isinstance(node, ast.arg)]
        global_names = {name for node in ast.walk(self.node) if isinstance(node, ast.Global) for name in node.names}
        return Scope(self.scope.file, self.scope, {name: arguments.get(name, missing) for name in names}, global_names)

    def get_body(self) -> list[ast.stmt]:
        if isinstance(self.node, ast.Lambda):
            return [ast.copy_location(ast.Return(self.node.body), self.node)]
        return self.node.body


def flatten_value(value: Value) -> Iterator[Value]:
    """Yield `value` and everything that it contains."""
    yield value
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from flatten_value(item)


@lru_cache(maxsize=1024)
def _format_code(node: ast.AST) -> str:
    return next(line for line in ast.unparse(node).split("\n") if not line.startswith("@"))[:80]
