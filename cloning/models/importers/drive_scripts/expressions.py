"""Evaluates a drive script's expressions and function calls over symbolic values."""

import ast
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from cloning.errors import CloningError
from cloning.models.errors import MALFORMED_DATA_ERRORS, summarize_error
from cloning.models.importers.drive_scripts.calls import (
    apply_comparison,
    apply_operator,
    call_library,
    create_prediction,
    format_prediction,
    get_truth,
)
from cloning.models.importers.drive_scripts.effects import (
    MODEL_LOADER,
    EffectTracker,
    find_unknown,
    get_path,
)
from cloning.models.importers.drive_scripts.imports import BlockRunner
from cloning.models.importers.drive_scripts.signals import Image, Signal
from cloning.models.importers.drive_scripts.trace import Reply, ScriptTrace
from cloning.models.importers.drive_scripts.values import (
    Function,
    FunctionNode,
    Model,
    MutableDict,
    MutableList,
    Scope,
    Unknown,
    Value,
    flatten_value,
)

MAX_CALL_DEPTH = 16
MAX_ITEMS = 256  # in one container, including nested ones
_IMAGE_STEP_COST = 200  # counted toward the step limit, since an operation on an image may build a matrix
_CONSTANTS = {"numpy.newaxis": None, "tensorflow.newaxis": None, "numpy.pi": math.pi, "math.pi": math.pi}


class _Call(NamedTuple):
    """A call whose arguments have been evaluated."""

    node: ast.Call
    path: str  # a library function's qualified name, or ".name" for a method
    arguments: list[Any]  # for a method, the receiver comes first
    keywords: dict[str, Any]

    @property
    def operands(self) -> list[Any]:
        return [*self.arguments, *self.keywords.values()]


class ExpressionEvaluator:
    """Evaluates expressions. `run_block` interprets the bodies of the script's functions."""

    def __init__(
        self,
        input_shape: tuple[int | None, ...],
        output_names: Sequence[str],
        effects: EffectTracker,
        trace: ScriptTrace,
        run_block: BlockRunner,
    ) -> None:
        self._input_shape = input_shape
        self._output_names = output_names
        self._effects = effects
        self._trace = trace
        self._run_block = run_block
        self._call_depth = 0

    def evaluate_expression(self, node: ast.expr | None, scope: Scope) -> Value:
        """Return the value of `node`, which is an Unknown if it is outside the allowlist."""
        if node is None:
            return None
        self._effects.count_steps(node, scope)
        match node:
            case ast.Constant():
                return node.value
            case ast.Name() | ast.Attribute():
                return self._evaluate_name(node, scope)
            case ast.Tuple() | ast.List() | ast.Dict() | ast.Slice():
                return self._evaluate_container(node, scope)
            case ast.IfExp():
                return self._evaluate_conditional(node, scope)
            case ast.Lambda():
                return self.create_function(node, scope)
            case ast.Call() if all(item.arg for item in node.keywords) and ast.Starred not in map(type, node.args):
                return self._evaluate_call(node, scope)
            case _:
                return self._evaluate_operator(node, scope)

    def evaluate_condition(self, node: ast.expr, scope: Scope) -> Value:
        """Return the truth value of `node`, or an Unknown."""
        if not isinstance(node, ast.BoolOp):
            return self._apply_operation(ast.Expr(node), scope, get_truth, self.evaluate_expression(node, scope))
        for operand in node.values:
            truth = self.evaluate_condition(operand, scope)
            if truth is not isinstance(node.op, ast.And):  # short circuit, or unknown
                break
        return self._effects.skip_node(node, scope, is_operand=True) if isinstance(truth, Unknown) else truth

    def get_item(self, node: ast.AST, scope: Scope, owner: Any, index: Value) -> Value:
        """Return `owner[index]`."""
        is_container = isinstance(owner, tuple | list | dict) and not getattr(owner, "last_write", None)
        if is_container and isinstance(index, int | str | slice) and not find_unknown(index):
            # `owner` is not passed as an operand, since its other items may be unknown.
            return self._apply_operation(node, scope, lambda key: owner[key], index)
        return self._apply_operation(node, scope, lambda signal, key: signal.get_item(key), owner, index)

    def write_in_place(self, node: ast.AST, scope: Scope, old_value: Value, new_value: Value) -> Value:
        """Make every alias of `old_value` unknown, and return `new_value` as the current contents of its buffer."""
        self._effects.mark_escaped(
            old_value, scope.create_unknown(node, "changes in place an array that is used elsewhere")
        )
        if isinstance(old_value, Signal) and isinstance(new_value, Signal):
            return replace(new_value, buffer=old_value.buffer, seen_write=old_value.buffer.last_write)
        return new_value

    def create_function(self, node: FunctionNode, scope: Scope) -> Function:
        """Evaluate the default arguments of `node`, and bind `self` if it is a method."""
        parameters = node.args
        positional_parameters = parameters.posonlyargs + parameters.args
        default_nodes = [
            *zip(reversed(positional_parameters), reversed(parameters.defaults), strict=False),
            *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True),
        ]
        defaults = {
            parameter.arg: self.evaluate_expression(default, scope) for parameter, default in default_nodes if default
        }
        if not (scope.is_class and scope.parent):
            return Function(node, scope, defaults)
        is_method = [parameter.arg for parameter in parameters.args[:1]] == ["self"]
        return Function(node, scope.parent, defaults, (scope,) if is_method else ())

    def call_function(self, function: Function, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        """Interpret one of the script's functions, and return its result."""
        node = function.node
        if self._call_depth >= MAX_CALL_DEPTH:
            raise CloningError(f"{self._effects.location}: the calls exceed the limit of {MAX_CALL_DEPTH} levels")
        unbound = function.scope.create_unknown(node, "is called with arguments that are not supported")
        names = [parameter.arg for parameter in node.args.posonlyargs + node.args.args]
        scope = function.create_scope(function.defaults | dict(zip(names, arguments, strict=False)) | keywords, unbound)
        if len(arguments) > len(names) or unbound in scope.variables.values():  # includes *args and **kwargs
            return self._effects.mark_escaped((function, arguments, keywords), unbound)
        self._call_depth += 1
        self._run_block(function.get_body(), scope)
        self._call_depth -= 1
        for name, cause in scope.global_writes.items():
            self._effects.causes.add(cause.reason)
            if not isinstance(scope.get_module().variables[name], Model):
                self._effects.invalidate_name(name, scope, cause)
        return self._effects.mark_escaped(scope.result, scope.early_return) if scope.early_return else scope.result

    def _evaluate_name(self, node: ast.Name | ast.Attribute, scope: Scope) -> Value:
        value = self._effects.check_name(node, scope)
        if isinstance(node, ast.Attribute) and get_path(value).startswith("."):
            owner = self.evaluate_expression(node.value, scope)
            return self._apply_operation(node, scope, self._get_attribute, owner, node.attr)
        return _CONSTANTS.get(get_path(value), value)

    def _evaluate_container(self, node: ast.expr, scope: Scope) -> Value:
        evaluate = partial(self.evaluate_expression, scope=scope)
        match node:
            case ast.Tuple() | ast.List() if not any(isinstance(element, ast.Starred) for element in node.elts):
                container_type = tuple if isinstance(node, ast.Tuple) else MutableList
                return self._check_size(container_type(map(evaluate, node.elts)))
            case ast.Dict() if all(isinstance(key, ast.Constant) for key in node.keys):
                entries = zip(map(evaluate, node.keys), map(evaluate, node.values), strict=True)
                return self._check_size(MutableDict(entries))
            case ast.Slice():
                return slice(evaluate(node.lower), evaluate(node.upper), evaluate(node.step))
            case _:
                return self._effects.skip_node(node, scope)

    def _evaluate_conditional(self, node: ast.IfExp, scope: Scope) -> Value:
        condition = self.evaluate_condition(node.test, scope)
        if find_unknown(condition):
            return self._effects.skip_node(node, scope)
        return self.evaluate_expression(node.body if condition else node.orelse, scope)

    def _evaluate_operator(self, node: ast.expr, scope: Scope) -> Value:
        """Evaluate a subscript, an operator or an f-string, and skip any other expression."""
        evaluate = partial(self.evaluate_expression, scope=scope)
        apply = partial(self._apply_operation, node, scope)
        match node:
            case ast.Subscript():
                return self.get_item(node, scope, evaluate(node.value), evaluate(node.slice))
            case ast.BinOp():
                return apply(apply_operator, type(node.op), evaluate(node.left), evaluate(node.right))
            case ast.UnaryOp(op=ast.USub()):
                return apply(apply_operator, ast.Mult, evaluate(node.operand), -1)
            case ast.UnaryOp(op=ast.Not()):
                return apply(operator.not_, self.evaluate_condition(node.operand, scope))
            case ast.Compare(ops=[comparison], comparators=[right]):
                return apply(apply_comparison, type(comparison), evaluate(node.left), evaluate(right))
            case ast.JoinedStr(values=[ast.FormattedValue(value=value, format_spec=format_node)]):
                format_spec = ast.unparse(format_node)[2:-1] if format_node else ""  # without f'...'
                return apply(format_prediction, evaluate(value), format_spec)
            case _:
                return self._effects.skip_node(node, scope)

    def _get_attribute(self, owner: Any, name: str) -> Value:
        if isinstance(owner, Model) and name == "input_shape" and all(self._input_shape):
            return (None, *self._input_shape)
        return Image.get_attribute(owner, name)

    def _apply_operation(self, node: ast.AST, scope: Scope, operation: Callable[..., Value], *operands: Value) -> Value:
        """Apply a side-effect-free operation. If it is not supported, the operands escape and the result is unknown."""
        try:
            with np.errstate(all="raise"):
                result = find_unknown(operands) or self._check_size(operation(*operands))
        except MALFORMED_DATA_ERRORS as error:
            self._effects.raise_count += isinstance(error, ArithmeticError)
            detail = f": {summarize_error(error)}" if type(error) is ValueError else ""
            result = scope.create_unknown(node, f"is not supported{detail}")
        image = next((item for item in flatten_value((result, operands)) if isinstance(item, Image)), None)
        if image:
            self._effects.count_steps(node, scope, _IMAGE_STEP_COST)
            if not self._trace.predict_line:
                self._trace.recognized_steps = image.get_steps()
        if isinstance(result, Unknown):
            cause = scope.create_unknown(node, "is not supported, and may modify its operands")
            self._effects.mark_escaped(self._get_exposed_operands(node, scope, operands), cause)
        return result

    def _get_exposed_operands(self, node: ast.AST, scope: Scope, operands: tuple[Value, ...]) -> Value:
        """Return the operands that an unsupported operation may modify, call or alias."""
        if isinstance(node, ast.BinOp):
            return [operand for operand in operands if not isinstance(operand, Signal)]
        is_read_only = (
            (isinstance(node, ast.Call) and self._effects.is_read_only(node, scope))
            or isinstance(node, ast.Compare | ast.JoinedStr | ast.Expr)
            or (isinstance(node, ast.Attribute) and node.attr in ("dtype", "size"))
        )
        if is_read_only:
            return [item for item in flatten_value(operands) if isinstance(item, Function | Scope)]
        return operands

    def _evaluate_call(self, node: ast.Call, scope: Scope) -> Value:
        callee = self._effects.check_call(node, scope)
        if isinstance(callee, Scope) and callee.is_class and not (node.args or node.keywords):
            return callee  # a stateless class and its instances share one scope
        path = get_path(callee)
        arguments: list[Value] = list(callee.bound_arguments) if isinstance(callee, Function) else []
        if isinstance(node.func, ast.Attribute) and path.startswith("."):
            arguments.append(self.evaluate_expression(node.func.value, scope))
        elif not path and not isinstance(callee, Function):
            arguments.append(self.evaluate_expression(node.func, scope))
            path = ".__call__"
        arguments += [self.evaluate_expression(argument, scope) for argument in node.args]
        keywords = {keyword.arg or "": self.evaluate_expression(keyword.value, scope) for keyword in node.keywords}
        if not isinstance(callee, Function):
            return self._evaluate_library_call(_Call(node, path, arguments, keywords), scope)
        if self._effects.is_read_only(node, scope):  # such as a helper that plots the frame
            return self._effects.mark_escaped(callee, scope.create_unknown(node))
        return self.call_function(callee, arguments, keywords)

    def _evaluate_library_call(self, call: _Call, scope: Scope) -> Value:
        node, path, arguments, keywords = call
        operands = call.operands
        if MODEL_LOADER.fullmatch(path):
            file_name = PureWindowsPath(operands[0]).name if operands and isinstance(operands[0], str) else None
            self._trace.model_names.add(file_name)
            return Model(file_name)
        if path in (".predict", ".predict_on_batch") or (path == ".__call__" and isinstance(operands[0], Model)):
            return self._evaluate_prediction(call, scope)
        if path == ".get" and isinstance(operands[0], dict) and len(operands) > 1:
            return self.get_item(node, scope, *operands[:2])
        if path == ".on" and len(operands) == 3 and isinstance(operands[1], str):
            return self._trace.register_handler(node, scope, *operands[1:])
        if path.endswith(".emit"):
            self._record_reply(call, scope)
            return None
        result = self._apply_operation(node, scope, call_library, path, arguments, keywords)
        if path.endswith(".preprocess_input") and isinstance(result, Image) and not operands[0].is_uint8:
            return self.write_in_place(node, scope, operands[0], result)  # Keras overwrites a float array
        return result

    def _evaluate_prediction(self, call: _Call, scope: Scope) -> Value:
        trace = self._trace
        image = next((operand for operand in call.operands if isinstance(operand, Image)), None)
        if image:
            trace.recognized_steps = image.get_steps()
            trace.predict_line = call.node.lineno if scope.file == trace.script else trace.predict_line or 1

        def run_model(arguments: list[Value], keywords: dict[str, Value]) -> Value:
            return create_prediction(self._input_shape, self._output_names, *arguments, **keywords)

        return self._apply_operation(call.node, scope, run_model, call.arguments, call.keywords)

    def _record_reply(self, call: _Call, scope: Scope) -> None:
        """Record the steering value of an `emit` call, unless its event is known not to be `steer`."""
        arguments = call.arguments[1:] if call.path == ".emit" else call.arguments  # without the receiver
        keywords = dict(zip(("event", "data"), arguments, strict=False)) | call.keywords
        event = keywords.get("event")
        if event == "steer" or not isinstance(event, str):
            steering = self.get_item(call.node, scope, keywords.get("data"), "steering_angle")
            error = scope.create_unknown(call.node, "does not always send this model's prediction")
            self._trace.replies.append(Reply(find_unknown((event, steering)) or steering, error))

    def _check_size(self, value: Value) -> Value:
        """Return `value`, or raise if it has more than `MAX_ITEMS` items."""
        if sum(1 for _ in flatten_value(value)) > MAX_ITEMS:
            raise CloningError(f"{self._effects.location}: it exceeds the limit of {MAX_ITEMS} items in a container")
        return value
