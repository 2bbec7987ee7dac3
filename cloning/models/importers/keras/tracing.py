"""Symbolic execution of a Lambda layer's bytecode. It adds equivalent layers, and never runs the function."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from cloning.models.graph import Layer
from cloning.models.importers.keras.bytecode import BINARY_OPERATORS, Instruction, decode_instructions
from cloning.models.importers.keras.operations import LibraryCall, apply_call
from cloning.models.importers.keras.operators import SymbolicValue, TraceContext, UnresolvedName, apply_operator
from cloning.models.importers.keras.unmarshal import CodeObject

MAX_INSTRUCTIONS = 500
_COMMON_CONSTANTS = {7: None, 9: True, 10: False, 11: -1}  # by the argument of LOAD_COMMON_CONSTANT
_OPERATOR_NAMES = (*BINARY_OPERATORS.values(), "classic_divide")


def trace_function(
    context: TraceContext,
    code: CodeObject,
    image: SymbolicValue,
    defaults: Sequence[SymbolicValue],
    closure: Sequence[SymbolicValue],
    keyword_arguments: Mapping[str, SymbolicValue],
) -> SymbolicValue:
    """Return the result of the function for `image`. `keyword_arguments` are the Lambda layer's `arguments`."""
    parameters = code.variables[: code.argument_count]
    variables = {
        **dict(zip(reversed(parameters), reversed(defaults), strict=False)),
        **dict(zip(code.free_variables, closure, strict=False)),
        **keyword_arguments,
        parameters[0]: image,
    }
    machine = _StackMachine(context, code, variables)
    for instruction in itertools.islice(decode_instructions(code), MAX_INSTRUCTIONS + 1):
        if instruction.name == "return":
            return machine.stack.pop()
        machine.execute_instruction(instruction)
    raise ValueError("its code is too long")


class _StackMachine:
    """Python's value stack over symbolic values. Each evaluator takes an instruction's argument and returns a value."""

    def __init__(self, context: TraceContext, code: CodeObject, variables: dict[str, SymbolicValue]) -> None:
        self.stack: list[SymbolicValue] = []
        self._context = context
        self._code = code
        self._variables = variables
        self._keyword_names: Sequence[SymbolicValue] = ()  # for the next call, in Python 3.11 and 3.12
        self._evaluators: dict[str, Callable[[int], SymbolicValue]] = {
            "constant": self._load_constant,
            "common_constant": self._load_common_constant,
            "small_integer": int,
            "load": lambda index: self._load_variable(code.variables[index]),
            "load_free": lambda index: self._load_variable(code.free_variables[index]),
            "global": self._load_global,
            "import": self._import_module,
            "import_from": lambda index: _get_attribute(self.stack[-1], code.names[index]),
            "attribute": lambda index: _get_attribute(self.stack.pop(), code.names[index]),
            "negate": lambda _: apply_operator(context, "multiply", self.stack.pop(), -1),
            "tuple": lambda count: tuple(self._pop_values(count)),
            "list": lambda count: tuple(self._pop_values(count)),
            "extend": self._extend_list,
            "slice": lambda count: slice(*self._pop_values(count)),
            "subscript_range": self._subscript_range,
            "call": lambda count: self._call_with_names(count, self._keyword_names),
            "call_keywords": lambda count: self._call_with_names(count, self.stack.pop()),
            "call_with_pairs": self._call_with_pairs,
        }

    def execute_instruction(self, instruction: Instruction) -> None:
        """Apply `instruction` to the stack and the variables. Raise ValueError if it is unsupported."""
        name, argument = instruction
        match name:
            case "pop":
                self.stack.pop()
            case "store":
                self._variables[self._code.variables[argument]] = self.stack.pop()
            case "unpack":
                self.stack.extend(reversed(_validate_sequence(self.stack.pop())))
            case "keyword_names":
                self._keyword_names = self._code.constants[argument]
            case _ if name in _OPERATOR_NAMES:
                self.stack.append(apply_operator(self._context, name, *self._pop_values(2)))
            case _ if name in self._evaluators:
                self.stack.append(self._evaluators[name](argument))
            case _:
                raise ValueError(f"it uses {name}")

    def _load_constant(self, index: int) -> SymbolicValue:
        constant = self._code.constants[index]
        return constant.decode() if isinstance(constant, bytes) else constant  # Python 2's strings are bytes

    def _load_common_constant(self, index: int) -> SymbolicValue:
        if index not in _COMMON_CONSTANTS:
            raise ValueError("it uses an unsupported built-in constant")
        return _COMMON_CONSTANTS[index]

    def _load_variable(self, name: str) -> SymbolicValue:
        return self._variables.get(name, UnresolvedName(name))

    def _load_global(self, index: int) -> SymbolicValue:
        name = self._code.names[index]
        if name in ("True", "False") and name not in self._variables:  # these are globals in Python 2
            return name == "True"
        return self._load_variable(name)

    def _import_module(self, index: int) -> UnresolvedName:
        """Return the module for `from a.b import c`, and the top-level package for `import a.b`."""
        _level, from_list = self._pop_values(2)
        module_path = self._code.names[index]
        return UnresolvedName(module_path if from_list else module_path.partition(".")[0])

    def _extend_list(self, _argument: int) -> tuple[SymbolicValue, ...]:
        items, new_items = map(_validate_sequence, self._pop_values(2))
        return (*items, *new_items)[:MAX_INSTRUCTIONS]

    def _subscript_range(self, _argument: int) -> SymbolicValue:
        target, start, stop = self._pop_values(3)
        return apply_operator(self._context, "subscript", target, slice(start, stop))

    def _call_with_names(self, argument_count: int, keyword_names: Sequence[SymbolicValue]) -> SymbolicValue:
        """Call a function as in Python 3.6 and later, where the last arguments belong to `keyword_names`."""
        self._keyword_names = ()
        keyword_values = self._pop_values(len(keyword_names))
        return self._call_function(argument_count - len(keyword_names), keyword_names, keyword_values)

    def _call_with_pairs(self, packed_counts: int) -> SymbolicValue:
        """Call a function as before Python 3.6, where keyword names and values alternate on the stack."""
        keyword_count, positional_count = divmod(packed_counts, 256)
        pairs = self._pop_values(2 * keyword_count)
        return self._call_function(positional_count, pairs[::2], pairs[1::2])

    def _call_function(
        self, positional_count: int, keyword_names: Sequence[SymbolicValue], keyword_values: list[SymbolicValue]
    ) -> SymbolicValue:
        if not all(isinstance(name, str) for name in keyword_names):
            raise ValueError("its code is damaged")
        kwargs = dict(zip(keyword_names, keyword_values, strict=True))
        function, *args = self._pop_values(positional_count + 1)
        if not isinstance(function, UnresolvedName):
            raise ValueError("it calls a value that it computed")
        return apply_call(self._context, LibraryCall(function.path, args, kwargs))

    def _pop_values(self, count: int) -> list[SymbolicValue]:
        """Remove the top `count` values, and return them in the order in which they were pushed."""
        return [self.stack.pop() for _ in range(count)][::-1]


def _get_attribute(target: SymbolicValue, name: str) -> SymbolicValue:
    if isinstance(target, Layer) and name == "shape":
        return (None, *target.shape)
    if not isinstance(target, UnresolvedName):
        raise ValueError(f"it uses .{name}")
    return UnresolvedName(f"{target.path}.{name}")


def _validate_sequence(value: SymbolicValue) -> Sequence[SymbolicValue]:
    if not isinstance(value, tuple | list) or len(value) > MAX_INSTRUCTIONS:
        raise ValueError("it unpacks something that is not a short list")
    return value
