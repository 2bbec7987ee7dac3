"""The observations made while a drive script is interpreted."""

import ast
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cloning.models.importers.drive_scripts.values import Scope, Unknown, Value


class Reply(NamedTuple):
    """A `steer` event that the script emits."""

    steering: Value
    error: Unknown  # reported if `steering` is not the model's prediction


@dataclass
class ScriptTrace:
    """The handlers, models, preprocessing steps and replies of one script."""

    script: Path
    errors: list[Unknown]  # any of these rejects the script
    recognized_steps: tuple[str, ...] = ()  # the latest steps seen, which a rejection reports
    predict_line: int = 0  # 0 until the model is called
    model_names: set[str | None] = field(default_factory=set)  # None for a path that is not a constant
    handlers: dict[Value, Value] = field(default_factory=dict)  # by event name
    replies: list[Reply] = field(default_factory=list)

    def register_handler(self, node: ast.AST, scope: Scope, event: Value, function: Value) -> Value:
        """Record `function` as the handler of `event`, and return it as a decorator would."""
        if event == "telemetry" and event in self.handlers:
            self.errors.append(scope.create_unknown(node, "registers a second handler"))
        self.handlers[event] = function
        return function
