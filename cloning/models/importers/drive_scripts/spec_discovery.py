"""Finds a model's preprocessing SPEC, in a SPEC file beside the model or in a nearby drive script."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cloning.errors import CloningError
from cloning.models.errors import InputShapeError, ModelLoadError, OptionAdvice
from cloning.models.importers.drive_scripts.interpreter import Interpreter
from cloning.models.importers.drive_scripts.sources import (
    find_drive_scripts,
    find_repository_root,
    is_file_inside,
    read_source,
)
from cloning.models.importers.drive_scripts.values import EncodedFrame
from cloning.models.preprocessing import MAX_SPEC_CHARACTERS, PreprocessingSpec
from cloning.models.shapes import Shape

SPEC_FILE = "preprocess.txt"
MAX_INTERPRETED_SCRIPTS = 8
_SPEC_ADVICE = ("; state the steps with ", OptionAdvice(spec="SPEC"), f", or in a {SPEC_FILE} beside the model")

type SpecValidator = Callable[[str], object]


class ScriptRejectedError(ModelLoadError):
    """The drive script does something outside the allowlist. `spec` holds the steps recognized before that."""

    def __init__(self, cause: str, spec: str) -> None:
        super().__init__(
            f"cannot follow the drive script: {cause}. Check the steps recognized so far, add what is missing, and "
            f"save them in a {SPEC_FILE} beside the model or pass them as ",
            OptionAdvice(spec=spec),
        )
        self.cause = cause
        self.spec = spec


@dataclass(frozen=True)
class ModelSignature:
    """The properties of a model file that a drive script is interpreted against."""

    input_shape: tuple[int | None, ...]
    keras_version: tuple[int, ...] = ()
    output_names: Sequence[str] = ()
    uses_drive_script: bool = True  # False if a framework such as Donkey Car runs the model


def find_preprocessing_spec(
    model_path: Path,
    signature: ModelSignature,
    frame_shape: Shape,
    validate_spec: SpecValidator,
    repository: Path | None = None,
) -> PreprocessingSpec | None:
    """Return the SPEC from a SPEC file, or else from the drive scripts, or None if there is neither.

    `validate_spec` must raise CloningError for a SPEC that does not fit the model.
    """
    root = Path(os.path.abspath(repository)) if repository else find_repository_root(model_path)
    for spec_path in (model_path.with_suffix(".spec"), model_path.with_name(SPEC_FILE)):
        if is_file_inside(spec_path, model_path.parent):
            return _check_spec(PreprocessingSpec(_read_spec_file(spec_path), str(spec_path)), validate_spec)
    if not signature.uses_drive_script:
        return None

    spec_by_text: dict[str, PreprocessingSpec] = {}
    validation_errors = []
    for script in _select_scripts(model_path, root):
        spec = _interpret_script(script, model_path, root, signature, frame_shape)
        try:
            spec_by_text.setdefault(_check_spec(spec, validate_spec).text, spec)
        except CloningError as error:
            validation_errors.append(error)
    if len(spec_by_text) > 1:
        alternatives = "; ".join(f"{spec.source} has {spec.text}" for spec in spec_by_text.values())
        raise ModelLoadError(f"the scripts near {model_path} disagree ({alternatives})", *_SPEC_ADVICE)
    if validation_errors and not spec_by_text:
        raise validation_errors[0]
    return next(iter(spec_by_text.values()), None)


def _select_scripts(model_path: Path, root: Path) -> list[Path]:
    """Return the scripts to interpret. Prefer those that contain the model's file name, and among those drive.py."""
    scripts = find_drive_scripts(model_path, root)
    quoted_model_name = re.compile(rf"""['"/\\]{re.escape(model_path.name)}['"]""")
    scripts = [script for script in scripts if quoted_model_name.search(read_source(script))] or scripts
    return [script for script in scripts if script.name.lower() == "drive.py"] or scripts[:MAX_INTERPRETED_SCRIPTS]


def _read_spec_file(path: Path) -> str:
    """Join the file's lines into one SPEC, without comments, quotes or a pasted command-line option."""
    lines = [line.partition("#")[0].strip(" \t,'\"") for line in read_source(path).split("\n")]
    spec = ",".join(filter(None, lines)).removeprefix("--preprocess").lstrip(" ='\"")
    if not 0 < len(spec) <= MAX_SPEC_CHARACTERS:
        raise CloningError(f"{path} must contain a SPEC of up to {MAX_SPEC_CHARACTERS} characters, or the word none")
    return spec


def _check_spec(spec: PreprocessingSpec, validate_spec: SpecValidator) -> PreprocessingSpec:
    """Return `spec`, or raise a ModelLoadError with the SPEC's source and the validator's message."""
    try:
        validate_spec(spec.text)
    except CloningError as error:
        network_input = "the raw frame" if spec.text == "none" else spec.text
        reason = error.parts if isinstance(error, ModelLoadError) else (str(error),)
        advice = _SPEC_ADVICE if spec.is_from_script else ()
        error_type = InputShapeError if isinstance(error, InputShapeError) else ModelLoadError
        raise error_type(f"{spec.source} gives the network {network_input}, but ", *reason, *advice) from None
    return spec


def _interpret_script(
    script: Path, model_path: Path, root: Path, signature: ModelSignature, frame_shape: Shape
) -> PreprocessingSpec:
    interpreter = Interpreter(script, root, signature.input_shape, signature.output_names)
    try:
        steps = interpreter.read_steps(EncodedFrame(frame_shape, signature.keras_version), model_path.name)
    except CloningError as error:
        raise ScriptRejectedError(str(error), _format_spec(interpreter.trace.recognized_steps)) from None
    return PreprocessingSpec(
        _format_spec(steps), f"{script}, line {interpreter.trace.predict_line}", is_from_script=True
    )


def _format_spec(steps: Sequence[str]) -> str:
    # Every model's steering is clipped to -1..1, so a final limit to that range is redundant.
    return re.sub(r"((^|,)limit=(-1)?:1?)+$", "", ",".join(steps)) or "none"
