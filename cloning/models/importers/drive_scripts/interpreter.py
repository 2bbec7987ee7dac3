"""Interprets a drive script's straight-line code over symbolic values, from the telemetry handler to the reply.

No code is run. Code outside the allowlist is skipped (see `effects`) and yields an Unknown. The script is accepted only
if the reply to every frame is the same function of that frame, and depends on no Unknown.
"""

import ast
import re
from collections.abc import Sequence
from pathlib import Path

from cloning.errors import CloningError
from cloning.models.importers.drive_scripts.effects import EffectTracker, find_unknown, get_path
from cloning.models.importers.drive_scripts.expressions import ExpressionEvaluator
from cloning.models.importers.drive_scripts.imports import ModuleImporter
from cloning.models.importers.drive_scripts.signals import Image, Prediction
from cloning.models.importers.drive_scripts.trace import ScriptTrace
from cloning.models.importers.drive_scripts.values import (
    EncodedFrame,
    Function,
    LibraryName,
    Model,
    MutableDict,
    Scope,
    Unknown,
    Value,
)

# Context managers that do not suppress exceptions.
_PLAIN_CONTEXT = re.compile(r"[\w.()]*\b(open|BytesIO|File|as_default|device|Session|custom_object_scope)\(")
_EXIT_STATEMENT = re.compile(r"return( None)?|raise\b.*")
_CONSTANT_CALL = re.compile(r"\w+\([-\d., ]+\)")  # such as `send_control(0, 0)`, which stops the car


class Interpreter:
    """Interprets the statements of one script and its imports. Use each instance once."""

    def __init__(
        self, script: Path, root: Path, input_shape: tuple[int | None, ...], output_names: Sequence[str]
    ) -> None:
        self._effects = EffectTracker(lambda node, scope: self._importer.run_import(node, scope))
        self.trace = ScriptTrace(script, self._effects.errors)
        self._importer: ModuleImporter = ModuleImporter(script, root, self._effects, self._run_block)
        self._evaluator = ExpressionEvaluator(input_shape, output_names, self._effects, self.trace, self._run_block)

    def read_steps(self, frame: EncodedFrame, model_name: str) -> tuple[str, ...]:
        """Return the SPEC steps around the model, or raise CloningError with a file and a line."""
        try:
            self._importer.run_module(self.trace.script, "__main__")
            self._run_frames(frame)
        except RecursionError:
            raise CloningError(f"{self._effects.location}: it is nested too deeply") from None
        replies = self.trace.replies
        errors = self._effects.errors + [steering for steering, _ in replies if isinstance(steering, Unknown)]
        specs = [steering.get_spec_steps() for steering, _ in replies if isinstance(steering, Prediction)]
        # A script may load its only model under any name. If it loads `model_name`, the steering must come from that.
        loaded_names = self.trace.model_names
        allowed_names = {None, model_name} if model_name in loaded_names else loaded_names | {None}
        for steering, error in replies:
            if (
                not isinstance(steering, Prediction)
                or steering.get_spec_steps() != specs[0]
                or steering.model_name not in allowed_names
            ):
                errors.append(error)
        if errors:
            raise CloningError(errors[0].reason)
        return specs[0]

    def _run_frames(self, frame: EncodedFrame) -> None:
        """Call the telemetry handler repeatedly, until the state that persists between frames reaches a fixed point."""
        handler = self.trace.handlers.pop("telemetry", None)
        if isinstance(handler, Unknown):
            raise CloningError(handler.reason)
        if not isinstance(handler, Function):
            raise CloningError(f"{self.trace.script}, line 1: no plain function is registered for the telemetry event")
        session_id = handler.scope.create_unknown(handler.node, "steers by the session ID")
        for event, function in self.trace.handlers.items():
            self._effects.allows_replies = event in ("connect", "disconnect")  # these do not reply to a frame
            if isinstance(function, Function):
                cause = function.scope.create_unknown(function.node, "runs between frames")
                self._effects.mark_escaped(function, cause)
        self._effects.allows_replies = False
        self._effects.causes.clear()
        self.trace.replies.clear()
        cause_count = -1
        while cause_count != len(self._effects.causes):
            cause_count = len(self._effects.causes)
            reply_count = len(self.trace.replies)
            arguments: list[Value] = [session_id, MutableDict(image=frame)]
            self._evaluator.call_function(handler, arguments[-len(handler.node.args.args) :], {})
            if len(self.trace.replies) == reply_count:
                self._effects.errors.append(handler.scope.create_unknown(handler.node, "does not send the steering"))

    def _run_block(self, body: Sequence[ast.stmt], scope: Scope) -> bool:
        """Interpret `body`, and return whether it reaches a `return`."""
        return any(self._run_statement(node, scope) for node in body)

    def _run_statement(self, node: ast.stmt, scope: Scope) -> bool:
        """Interpret `node`, and return whether it reaches a `return`."""
        self._effects.count_steps(node, scope)
        if scope.early_return:
            self._effects.skip_node(node, scope, scope.early_return)
            return False
        match node:
            case ast.Return():
                scope.result = self._evaluator.evaluate_expression(node.value, scope)
                return True
            case ast.If():
                return self._run_if(node, scope)
            case ast.Try():
                return self._run_try(node, scope)
            case ast.With() if all(_PLAIN_CONTEXT.match(ast.unparse(item)) for item in node.items):
                return self._run_with(node, scope)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._define_function(node, scope)
            case ast.ClassDef() if _is_stateless_class(node):
                self._define_class(node, scope)
            case _:
                self._run_simple_statement(node, scope)
        return False

    def _run_simple_statement(self, node: ast.stmt, scope: Scope) -> None:
        """Interpret an assignment, an expression or an import, and skip any other statement."""
        match node:
            case ast.Assign(targets=targets) if all(map(_is_plain_target, targets)):
                value = self._evaluator.evaluate_expression(node.value, scope)
                for target in targets:
                    self._assign_target(target, value, scope)
            case ast.AnnAssign(target=ast.Name(), value=ast.expr()):
                self._assign_target(node.target, self._evaluator.evaluate_expression(node.value, scope), scope)
            case ast.AugAssign(target=ast.Name() as target):
                self._run_augmented_assignment(node, target, scope)
            case ast.Expr(value=ast.Await(value=expression) | expression):
                self._evaluator.evaluate_expression(expression, scope)
            case ast.Import() | ast.ImportFrom():
                for name, value in self._importer.run_import(node, scope).items():
                    self._bind_name(node, name, value, scope)
            case _:
                self._effects.skip_node(node, scope)

    def _run_augmented_assignment(self, node: ast.AugAssign, target: ast.Name, scope: Scope) -> None:
        old_value = scope.get_variable(target)
        operation = ast.copy_location(ast.BinOp(target, node.op, node.value), node)
        new_value = self._evaluator.evaluate_expression(operation, scope)
        if isinstance(old_value, Image) and old_value.is_uint8:
            new_value = scope.create_unknown(node, "changes a uint8 image")
        self._assign_target(target, self._evaluator.write_in_place(node, scope, old_value, new_value), scope)

    def _run_if(self, node: ast.If, scope: Scope) -> bool:
        condition = self._evaluator.evaluate_condition(node.test, scope)
        if find_unknown(condition):
            self._effects.skip_node(node, scope, scope.create_unknown(node, "is not a constant condition"))
            return False
        return self._run_block(node.body if condition else node.orelse, scope)

    def _run_with(self, node: ast.With, scope: Scope) -> bool:
        for item in node.items:
            context = self._evaluator.evaluate_expression(item.context_expr, scope)
            self._assign_target(item.optional_vars, context, scope)
        return self._run_block(node.body, scope)

    def _run_try(self, node: ast.Try, scope: Scope) -> bool:
        """Accept exception handlers that log the error or drop the frame. Any other may change the steering."""
        old_variables = dict(scope.variables)
        raise_count = self._effects.raise_count
        has_returned = self._run_block([*node.body, *node.orelse], scope)
        changed_names = [name for name, value in scope.variables.items() if value is not old_variables.get(name)]
        if node.handlers and self._effects.raise_count > raise_count:
            self._effects.errors.append(scope.create_unknown(node, "may catch an exception that it raises itself"))
        for handler in node.handlers:
            cause = scope.create_unknown(handler, "may change the steering")
            statements = [child for child in handler.body if not _EXIT_STATEMENT.fullmatch(ast.unparse(child))]
            if len(statements) == len(handler.body):  # execution continues, after any prefix of the `try` body
                if has_returned:
                    scope.early_return = scope.early_return or cause
                self._invalidate_changed_names([*changed_names, *scope.global_writes], old_variables, scope, cause)
            for statement in statements:
                self._effects.allows_replies = bool(_CONSTANT_CALL.fullmatch(ast.unparse(statement)))
                self._effects.skip_node(statement, scope, cause)
            self._effects.allows_replies = False
        return self._run_block(node.finalbody, scope) or (has_returned and not scope.early_return)

    def _invalidate_changed_names(
        self, names: Sequence[str], old_variables: dict[str, Value], scope: Scope, cause: Unknown
    ) -> None:
        """Make `names` unknown, except imports and models that had no different value in `old_variables`."""
        for name in names:
            value = scope.get_owner(name).variables[name]
            if not (isinstance(value, LibraryName | Model) and old_variables.get(name) in (None, value)):
                self._effects.invalidate_name(name, scope, cause)

    def _define_function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, scope: Scope) -> None:
        function: Value = self._evaluator.create_function(node, scope)
        for decorator in reversed(node.decorator_list):
            function = self._apply_decorator(decorator, function, node.name, scope)
        self._bind_name(node, node.name, function, scope)

    def _define_class(self, node: ast.ClassDef, scope: Scope) -> None:
        class_scope = Scope(scope.file, scope, is_class=True)
        self._effects.add_methods(node)
        self._run_block(node.body, class_scope)
        self._bind_name(node, node.name, class_scope, scope)

    def _apply_decorator(self, decorator: ast.expr, function: Value, name: str, scope: Scope) -> Value:
        match decorator:
            case ast.Call(func=ast.Attribute(attr="on"), args=[ast.Constant(value=event), *_]):
                return self.trace.register_handler(decorator, scope, event, function)
            case ast.Attribute(attr="event"):
                return self.trace.register_handler(decorator, scope, name, function)
        callee = self._evaluator.evaluate_expression(decorator, scope)
        if get_path(callee) in ("tensorflow.function", "builtins.staticmethod"):
            return function
        cause = scope.create_unknown(decorator, f"may change what {name} does")
        return self._effects.mark_escaped((callee, function), cause)

    def _bind_name(self, node: ast.AST, name: str, value: Value, scope: Scope) -> None:
        # Once there is a handler, the server may start before or after any module-level statement.
        may_run_after_start = scope.parent is None and "telemetry" in self.trace.handlers
        condition = scope.create_unknown(node, "is assigned more than once") if may_run_after_start else None
        self._effects.bind_name(name, value, scope, condition)
        if name in scope.global_names:
            scope.global_writes[name] = scope.create_unknown(node, "is a global variable that is assigned here")
        if isinstance(value, Prediction):
            self.trace.recognized_steps = value.get_spec_steps()

    def _assign_target(self, target: ast.expr | None, value: Value, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            self._bind_name(target, target.id, value, scope)
        elif isinstance(target, ast.Tuple | ast.List):
            for index, element in enumerate(target.elts):
                # Unpacking a dict yields its keys, which is not supported.
                item = self._evaluator.get_item(target, scope, value, None if isinstance(value, dict) else index)
                self._assign_target(element, item, scope)
        elif target:
            self._effects.mark_escaped(value, self._effects.skip_node(target, scope))


def _is_stateless_class(node: ast.ClassDef) -> bool:
    """Return whether the class is only a namespace: it has no base, no decorator and no special method."""
    has_special_method = any(
        re.match(r"(async )?def __|__", code) and not re.fullmatch(r"def __init__\(self\):\s+pass", code)
        for code in map(ast.unparse, node.body)
    )
    has_base = any(ast.unparse(base) != "object" for base in (*node.bases, *node.keywords))
    return not (has_special_method or has_base or node.decorator_list)


def _is_plain_target(target: ast.expr) -> bool:
    """Return whether `target` consists only of names, possibly nested in tuples and lists."""
    return all(isinstance(node, ast.Name | ast.Tuple | ast.List | ast.Store) for node in ast.walk(target))
