"""The base class of recipes: frozen, validated dataclasses that are overridden by field name and stored as JSON."""

import json
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import Field, asdict, dataclass, field, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

from cloning.arguments import validate_arguments
from cloning.errors import CloningError
from cloning.files.atomic import replace_atomically

logger = logging.getLogger(__name__)

MAX_RECIPE_BYTES = 10_000
CUSTOM_NETWORK = "custom"  # a recipe's name for any network that is not built in; a recipe never locates code
AUTO = -1  # the value of a field that is to be derived from the data
_CONSTRAINT_KEY = "constraint"
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number"}


@dataclass(frozen=True)
class Constraint:
    """The values that a recipe field allows: one of `choices` if there are any, or else `low` to `high`."""

    low: float
    high: float
    choices: Sequence[str] = ()
    allows_auto: bool = False


def define_setting[ValueT](
    default: ValueT,
    low: float = float("-inf"),
    high: float = float("inf"),
    choices: Sequence[str] = (),
    allows_auto: bool = False,
) -> ValueT:
    """Return a dataclass field that `Settings` validates against a `Constraint`."""
    return field(default=default, metadata={_CONSTRAINT_KEY: Constraint(low, high, choices, allows_auto)})


@dataclass(frozen=True)
class Settings:
    """A recipe, or a group of its fields. Every field has a default, whose type its values must have."""

    def __new__(cls, /, *_: object, **values: object) -> Self:
        cls.check_field_names(values)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = _coerce_value(declared, getattr(self, declared.name))
            object.__setattr__(self, declared.name, value)
            expected = _describe_violation(declared, value)
            if expected:
                raise CloningError(f"the setting {declared.name} must be {expected}, not {value!r}")

    @classmethod
    def check_field_names(cls, names: Iterable[str]) -> None:
        known_names = [declared.name for declared in fields(cls)]
        unknown_names = set(names) - set(known_names)
        if unknown_names:
            raise CloningError(f"there is no setting {min(unknown_names)!r}; the settings are {', '.join(known_names)}")

    @classmethod
    def get_constraints(cls) -> dict[str, Constraint]:
        """Return the constraint of each field that `define_setting` declared."""
        return {declared.name: declared.metadata[_CONSTRAINT_KEY] for declared in fields(cls) if declared.metadata}

    @validate_arguments
    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with the field values in `changes`."""
        return replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """Return every field by name. Field names are public, and are the keys of the stored format."""
        return asdict(self)

    def get_inactive_fields(self) -> dict[str, str]:
        """Return the fields that have no effect, given the values of the others, each with the reason."""
        return {}

    def save(self, path: Path) -> None:
        """Write the recipe as JSON. A different file at `path` is kept under a dated name."""
        content = (json.dumps(self.to_dict(), indent=2) + "\n").encode()
        if not path.exists() or path.read_bytes() != content:
            with replace_atomically(path, keep_previous=True) as temporary_path:
                temporary_path.write_bytes(content)


def load_recipe[RecipeT: Settings](name: str, recipes: Mapping[str, RecipeT]) -> RecipeT:
    """Return `recipes[name]`, or else `recipes["default"]` with the values in the JSON file `name`."""
    if name in recipes:
        return recipes[name]
    path = Path(name)
    if not path.is_file():
        raise CloningError(f"there is no recipe {name!r}; expected a JSON file or one of {', '.join(recipes)}")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise CloningError(f"{name} is not a recipe: it is over {MAX_RECIPE_BYTES:,} bytes")
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CloningError(f"{name} is not a JSON recipe: {error}") from None
    if not isinstance(values, dict):
        raise CloningError(f'{name} is not a recipe: expected an object such as {{"samples": 100000}}')
    return recipes["default"].changed(values)


def apply_overrides[RecipeT: Settings](recipe: RecipeT, overrides: Mapping[str, object]) -> RecipeT:
    """Return `recipe` with `overrides`. Raise if one of them would have no effect."""
    result = recipe.changed(overrides)
    replaced_names = [name for name, value in overrides.items() if getattr(result, name) != value]
    replaced_fields = dict.fromkeys(replaced_names, "the other settings do not allow that value")
    reject_inactive_overrides(overrides, result.get_inactive_fields() | replaced_fields)
    return result


def resolve_recipe[RecipeT: Settings](
    recipe: str | Path | RecipeT, recipes: Mapping[str, RecipeT], overrides: Mapping[str, object]
) -> RecipeT:
    """Load `recipe` if it is a name or a path, apply `overrides`, and warn of fields that have no effect."""
    base = load_recipe(str(recipe), recipes) if isinstance(recipe, str | Path) else recipe
    result = apply_overrides(base, overrides)
    warn_inactive_fields(result, result.get_inactive_fields())
    return result


def reject_inactive_overrides(overrides: Collection[str], inactive_fields: Mapping[str, str]) -> None:
    """Raise if `overrides` sets one of `inactive_fields`, which maps each name to the reason that it has no effect."""
    for name in overrides:
        if name in inactive_fields:
            raise CloningError(f"the setting {name} would have no effect: {inactive_fields[name]}")


def warn_inactive_fields(recipe: Settings, inactive_fields: Mapping[str, str]) -> None:
    """Warn of each of `inactive_fields` that differs from its default. A recipe file lists every field."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in inactive_fields.items():
        if getattr(recipe, name) != getattr(type(recipe), name):
            names_by_reason.setdefault(reason, []).append(name)
    for reason, names in names_by_reason.items():
        logger.warning("These recipe settings have no effect: %s (%s).", ", ".join(names), reason)


def check_overridden_fields(
    requested: Settings,
    resolved: Settings,
    overrides: Collection[str],
    fixed_fields: Mapping[str, str],
    implicit_values: Mapping[str, object] | None = None,
) -> None:
    """Raise if `overrides` sets a field that the network fixes. Warn if `requested` differs from `resolved` in one.

    There is no warning for `implicit_values`, which are in `requested` without the caller having chosen them.
    """
    reject_inactive_overrides(overrides, fixed_fields)
    implicit_values = implicit_values or {}
    ignored_fields = {
        name: reason
        for name, reason in fixed_fields.items()
        if getattr(requested, name) not in (getattr(resolved, name), implicit_values.get(name))
    }
    warn_inactive_fields(requested, ignored_fields)


def _coerce_value(declared: Field[object], value: object) -> object:
    """Convert a NumPy scalar to a Python one, and a whole float such as 4e5 to an int if the field is one."""
    if isinstance(value, Real) and hasattr(value, "item"):
        value = value.item()
    if type(declared.default) is int and isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _describe_violation(declared: Field[object], value: Any) -> str | None:
    """Return what the field expects, or None if `value` is valid."""
    constraint: Constraint | None = declared.metadata.get(_CONSTRAINT_KEY)
    if constraint and constraint.choices:
        is_valid = isinstance(value, str) and value in constraint.choices
        return None if is_valid else f"one of {', '.join(constraint.choices)}"
    expected_type = type(declared.default)
    if type(value) is not expected_type and (expected_type, type(value)) != (float, int):
        return _TYPE_DESCRIPTIONS.get(expected_type, expected_type.__name__)
    if not constraint or constraint.low <= value <= constraint.high or (constraint.allows_auto and value == AUTO):
        return None
    expected_range = f"from {constraint.low} to {constraint.high}"
    return f"{expected_range}, or {AUTO} to fit it to the data" if constraint.allows_auto else expected_range
