"""Applies the worst case of code that is skipped because it is outside the allowlist.

Every name that such code binds becomes unknown. Every mutable object that it mentions *escapes*, and is unknown from
then on, unless it is only an operand of an operator or of a read-only call. A function that escapes is skipped in turn.
"""

import ast
import re
from collections.abc import Callable

from cloning.errors import CloningError
from cloning.models.importers.drive_scripts.signals import Signal
from cloning.models.importers.drive_scripts.values import (
    Function,
    LibraryName,
    Model,
    Mutable,
    Scope,
    Unknown,
    Value,
    flatten_value,
)

MAX_STEPS = 200_000
MODEL_LOADER = re.compile(r"keras\.(models|saving)\.(load_model|model_from_(json|yaml))")
_KERAS_ALIAS = re.compile(r"^(tensorflow(\.python|\.compat\.v1)?\.keras|tf_keras)\b")
# These do not modify, retain or return their operands.
_READ_ONLY_CALL = re.compile(
    r"builtins\.(print|len|type|isinstance|str|repr|format|float|int|bool|abs|round|range)"
    r"|(matplotlib|logging|math|os|time)\..*|json\.dumps|cv2\.im(show|write|encode)|numpy\.save|keras\..*\.plot_model"
    r"|\.(save|savefig|show|imshow|set_title|write|format|debug|info|keys|tobytes|tolist)"
    r"|\.(predict|compile|summary|load_weights|_?make_predict_function|count_params)"
)
# By operand count, since one more operand may be `out` or `dst`.
_READ_ONLY_BY_ARITY = re.compile(r"(numpy)?\.(mean|std|min|max|sum|abs|copy|array)/1|cv2\.(cvtColor|resize)/2")
_READING_NODES = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.FormattedValue, ast.Expr, ast.If, ast.While, ast.Assert)
_REFLECTION = re.compile(
    r"builtins\.(exec|eval|globals|locals|setattr|delattr|__import__)|sys\.(modules|_getframe)|__main__"
    r"|(importlib|runpy|mock|unittest\.mock|ctypes)\..*|.*\.__(dict|globals|defaults|code|class|setattr|builtins)__"
)
_PROTECTED_ATTRIBUTE = re.compile(
    r"(builtins|base64|io|copy|math|numpy|cv2|PIL|scipy|skimage|imageio|keras|tensorflow|socketio)\."
    r"(?!.*(control_flow_ops|LOAD_TRUNCATED_IMAGES|MAX_IMAGE_PIXELS)$).*|\.emit"
)


def resolve_name(node: ast.expr, scope: Scope) -> Value:
    """Return the value of a name or of a module's attribute. Any other attribute resolves to a method name."""
    if isinstance(node, ast.Name):
        return scope.get_variable(node)
    return get_member(resolve_name(node.value, scope), node.attr) if isinstance(node, ast.Attribute) else None


def get_member(owner: Value, name: str) -> Value:
    """Return a variable of a script's module or class, or else the library name or method name of `owner.name`."""
    if isinstance(owner, Scope) and name in owner.variables:
        return owner.variables[name]
    prefix = get_path(owner)
    return LibraryName(_KERAS_ALIAS.sub("keras", f"{'' if prefix.startswith('.') else prefix}.{name}"))


def get_path(value: Value) -> str:
    """Return the qualified name of a `LibraryName`, and an empty string for any other value."""
    return value.path if isinstance(value, LibraryName) else ""


def find_unknown(value: Value) -> Unknown | None:
    """Return why `value`, or anything that it contains, is not known."""
    for item in flatten_value(value):
        if isinstance(item, Signal) and item.buffer.last_write is not item.seen_write:
            return item.buffer.last_write
        if isinstance(item, Unknown):
            return item
        if isinstance(item, Mutable) and item.last_write:
            return item.last_write
    return None


class EffectTracker:
    """Tracks which values skipped code may have changed, and enforces the step limit."""

    def __init__(self, run_import: Callable[[ast.Import | ast.ImportFrom, Scope], dict[str, Value]]) -> None:
        self.errors: list[Unknown] = []  # any of these rejects the script
        self.causes: set[str] = set()  # grows until a further frame makes no more values unknown
        self.raise_count = 0
        self.allows_replies = False
        self.has_changed_sys_path = False
        self.location = ""
        self._step_count = 0
        self._run_import = run_import
        self._method_names: set[str] = set()  # of the classes that the script defines
        self._skipped_functions: set[tuple[ast.AST, Scope, bool]] = set()

    def count_steps(self, node: ast.AST, scope: Scope, count: int = 1) -> None:
        """Update `location`, and raise once the total exceeds `MAX_STEPS`."""
        if hasattr(node, "lineno"):
            self.location = f"{scope.file}, line {node.lineno}"
        self._step_count += count
        if self._step_count > MAX_STEPS:
            raise CloningError(f"{self.location}: reading the script exceeds the limit of {MAX_STEPS:,} steps")

    def bind_name(self, name: str, value: Value, scope: Scope, condition: Unknown | None = None) -> None:
        """Bind `name`. With a `condition`, the binding may not run, so a different previous value makes it unknown."""
        owner = scope.get_owner(name)
        old_value = owner.variables.get(name, value)
        is_model_load = isinstance(value, Model) and isinstance(old_value, Model | None) and not find_unknown(old_value)
        is_same = old_value is value or (isinstance(value, LibraryName) and old_value == value)
        cause = owner.volatile_names.get(name) or (None if is_model_load or is_same else condition)
        owner.variables[name] = cause or value
        if cause or name in owner.escaped_names:
            self.mark_escaped((old_value, value), cause or owner.escaped_names[name])

    def invalidate_name(self, name: str, scope: Scope, cause: Unknown) -> None:
        self.bind_name(name, cause, scope, cause)

    def mark_escaped(self, value: Value, cause: Unknown) -> Unknown:
        """Assume that unknown code modifies or calls everything in `value`, and return `cause`."""
        self.causes.add(cause.reason)
        for item in flatten_value(value):
            if isinstance(item, Signal) and item.axes:  # a scalar is immutable
                item.buffer.last_write = cause
            elif isinstance(item, Mutable):
                item.last_write = item.last_write or cause
            elif isinstance(item, Scope):
                for name in list(item.variables):
                    self.invalidate_name(name, item, cause)
            elif isinstance(item, Function):
                self._skip_function(item, cause)
        return cause

    def add_methods(self, node: ast.ClassDef) -> None:
        """Stop treating a library's read-only method names as read-only if this class defines them too."""
        self._method_names |= {f".{child.name}" for child in node.body if isinstance(child, ast.FunctionDef)}

    def is_read_only(self, node: ast.Call, scope: Scope) -> bool:
        """Return whether the call neither modifies, retains nor returns its operands."""
        callee = resolve_name(node.func, scope)
        if isinstance(callee, Function):
            return self._is_read_only_procedure(callee)
        path = get_path(callee)
        operand_count = len(node.args) + len(node.keywords) + path.startswith(".")
        is_listed = _READ_ONLY_CALL.fullmatch(path) or _READ_ONLY_BY_ARITY.fullmatch(f"{path}/{operand_count}")
        return bool(is_listed) and path not in self._method_names

    def check_call(self, node: ast.Call, scope: Scope) -> Value:
        """Resolve the function that `node` calls. `vars(args)` is common, but `vars()` is `globals()`."""
        callee = self.check_name(node.func, scope)
        if get_path(callee) == "builtins.vars" and not node.args:
            self.errors.append(scope.create_unknown(node))
        return callee

    def check_name(self, node: ast.expr, scope: Scope) -> Value:
        """Resolve `node`, and reject the script if it is a monkeypatch or a way to rebind any name."""
        value = resolve_name(node, scope)
        self.has_changed_sys_path |= get_path(value) == "sys.path.insert"
        is_store = isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
        if _REFLECTION.fullmatch(get_path(value)) or (is_store and _PROTECTED_ATTRIBUTE.fullmatch(get_path(value))):
            self.errors.append(scope.create_unknown(node, "may change what other code does"))
        return value

    def skip_node(self, node: ast.AST, scope: Scope, cause: Unknown | None = None, is_operand: bool = False) -> Unknown:
        """Apply the worst-case effects of `node`, and return the cause. With `is_operand`, its value is only read."""
        self.count_steps(node, scope)
        cause = cause or scope.create_unknown(node)
        children = list(ast.iter_child_nodes(node))
        match node:
            case (
                ast.Name(ctx=ast.Store() | ast.Del(), id=name)
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
                | ast.MatchMapping(rest=str(name))
                | ast.ExceptHandler(name=str(name))
            ):
                self._skip_binding(name, scope, cause)
            case ast.Name() | ast.Attribute():
                if self._skip_name(node, scope, cause, is_operand):
                    children = []
                is_operand &= isinstance(node.ctx, ast.Load)
            case ast.Assign(targets=[ast.Name(id=name)]) if _is_model_load(node.value, scope):
                self.bind_name(name, Model(), scope, cause)
                children = [node.value]
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                self._skip_binding(getattr(node, "name", "<lambda>"), scope, cause)
                self._skip_function(Function(node, scope), cause)
                children = [node.args, *getattr(node, "decorator_list", [])]
            case ast.ClassDef():
                self._skip_class(node, scope, cause)
                children = []
            case _:
                is_operand = self._apply_node_effects(node, scope, cause, is_operand)
        for child in children:
            self.skip_node(child, scope, cause, is_operand)
        return cause

    def _apply_node_effects(self, node: ast.AST, scope: Scope, cause: Unknown, is_operand: bool) -> bool:
        """Apply the effects of `node` itself, and return whether the values of its children are only read."""
        match node:
            case ast.Import() | ast.ImportFrom():
                for name, value in self._run_import(node, scope).items():
                    self.bind_name(name, value, scope, cause)
            case ast.Call():
                self.check_call(node, scope)
                if _may_reply(node) and not self.allows_replies:
                    self.errors.append(Unknown(f"{cause.reason}, and may send the steering"))
                return self.is_read_only(node, scope)
            case ast.Return() | ast.Yield() | ast.YieldFrom():
                scope.early_return = scope.early_return or cause
                return False
            case ast.Nonlocal():
                self.errors.append(scope.create_unknown(node))
            case ast.Subscript(ctx=ast.Load()) | ast.keyword() | ast.Tuple() | ast.List() | ast.BoolOp() | ast.IfExp():
                pass  # the value may alias its children
            case _:
                self.raise_count += isinstance(node, ast.Raise | ast.Assert)
                return isinstance(node, _READING_NODES)
        return is_operand

    def _skip_name(self, node: ast.Name | ast.Attribute, scope: Scope, cause: Unknown, is_operand: bool) -> bool:
        """Let the named value escape, unless it is only read. Return whether the whole name was resolved."""
        value = self.check_name(node, scope)
        is_resolved = isinstance(node.ctx, ast.Load) and not get_path(value).startswith(".")
        if is_resolved and (isinstance(value, Function | Scope) or not is_operand):
            self._skip_reference(node, value, scope, cause)
        return is_resolved

    def _skip_class(self, node: ast.ClassDef, scope: Scope, cause: Unknown) -> None:
        self._skip_binding(node.name, scope, cause)
        self.add_methods(node)
        for child in ast.iter_child_nodes(node):  # in separate scopes, since methods do not see the class's variables
            self.skip_node(child, Scope(scope.file, scope), cause)

    def _skip_binding(self, name: str, scope: Scope, cause: Unknown) -> None:
        self.invalidate_name(name, scope, cause)
        if name in scope.global_names:
            scope.get_module().volatile_names[name] = cause

    def _skip_reference(self, node: ast.expr, value: Value, scope: Scope, cause: Unknown) -> None:
        self.mark_escaped(value, cause)
        # A function may run after an enclosing scope has bound the name to something else.
        while isinstance(node, ast.Name) and scope.parent and node.id not in scope.variables:
            scope = scope.parent
            if not self.allows_replies:
                scope.escaped_names[node.id] = cause

    def _skip_function(self, function: Function, cause: Unknown) -> None:
        key = (function.node, function.scope, self.allows_replies)
        if key not in self._skipped_functions:
            self._skipped_functions.add(key)
            self.mark_escaped((function.defaults, function.bound_arguments), cause)
            scope = function.create_scope({}, cause)
            for statement in function.get_body():
                self.skip_node(statement, scope, cause)

    def _is_read_only_procedure(self, function: Function) -> bool:
        """Return whether `function` returns nothing, stores only local names, and makes only read-only calls."""
        scope = function.create_scope({}, Unknown(""))
        for node in ast.walk(function.node):
            is_store = isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load)
            is_result = isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) and node.value
            if is_store or is_result or isinstance(node, ast.AugAssign | ast.Global | ast.Lambda):
                return False
            if isinstance(node, ast.Call):
                path = get_path(resolve_name(node.func, scope))
                if not (path == "builtins.enumerate" or (path and self.is_read_only(node, scope))):
                    return False
        return True


def _is_model_load(node: ast.expr, scope: Scope) -> bool:
    return isinstance(node, ast.Call) and bool(MODEL_LOADER.fullmatch(get_path(resolve_name(node.func, scope))))


def _may_reply(node: ast.Call) -> bool:
    """Return whether `node` is an `emit` call whose event may be `steer`."""
    if "emit" not in (getattr(node.func, "attr", None), getattr(node.func, "id", None)):
        return False
    return not (node.args and isinstance(node.args[0], ast.Constant) and node.args[0].value != "steer")
