"""Finds and parses the scripts that belong to a model. Nothing outside the model's repository is opened."""

import ast
import logging
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from cloning.errors import CloningError
from cloning.files.text import read_text_prefix
from cloning.models.options import MODEL_LOGGER_NAME

logger = logging.getLogger(MODEL_LOGGER_NAME)

MAX_SCRIPT_BYTES = 2**18
MAX_SCRIPTS = 200  # examined in each directory
MAX_PARENT_LEVELS = 4
_MODEL_DIRECTORY_NAME = re.compile(
    r"(\w+[-_ ])?(models?|weights|checkpoints?|ckpts?|outputs?|out|data|best|saved?|trained|final|results?|logs?"
    r"|assets)([-_ ]\w*|\d*)",
    re.IGNORECASE,
)
_CODE_DIRECTORY_NAMES = ("src", "source", "scripts", "code", "app", "drive", "sim", "simulator", "simulation")
_HANDLER = re.compile(r"""^[^#\n]*(\.on\(\s*['"]telemetry['"]|def (on_)?telemetry\()""", re.MULTILINE)
_EVENT_NAME = re.compile(r"""['"]telemetry['"]""")


def find_repository_root(model_path: Path) -> Path:
    """Return the nearest git clone, or else the nearest ancestor whose name is not one such as `models`."""
    ancestors = list(Path(os.path.abspath(model_path)).parents)[: MAX_PARENT_LEVELS + 1]
    for directory in ancestors:
        if os.path.exists(directory / ".git"):
            return directory
    return next((path for path in ancestors if not _MODEL_DIRECTORY_NAME.fullmatch(path.name)), ancestors[0])


def find_drive_scripts(model_path: Path, root: Path) -> list[Path]:
    """Return the files with a telemetry handler, from the nearest directory under `root` that has any."""
    for ancestor in Path(os.path.abspath(model_path)).parents:
        if not ancestor.is_relative_to(root):
            break
        code_directories = [ancestor / name for name in _CODE_DIRECTORY_NAMES]
        scripts = _list_drive_scripts([ancestor], root) or _list_drive_scripts(code_directories, root)
        if scripts:
            return scripts
    return []


def _list_drive_scripts(directories: Iterable[Path], root: Path) -> list[Path]:
    return [
        file
        for directory in filter(os.path.isdir, directories)
        for file in sorted(directory.glob("*.py"))[:MAX_SCRIPTS]
        if is_file_inside(file, root) and _is_drive_script(file)
    ]


def _is_drive_script(file: Path) -> bool:
    source = read_source(file)
    if file.name.lower() == "drive.py" and (file.stat().st_size > MAX_SCRIPT_BYTES or _EVENT_NAME.search(source)):
        return True  # it must be rejected, not ignored, if its handler is registered in an unusual way
    return bool(_HANDLER.search(source))


def is_file_inside(file: Path, root: Path) -> bool:
    """Return whether `file` is a regular file under `root`, after resolving symlinks."""
    return os.path.isfile(file) and Path(os.path.realpath(file)).is_relative_to(os.path.realpath(root))


def read_source(file: Path) -> str:
    """Return the text of at most `MAX_SCRIPT_BYTES + 1` bytes of `file`."""
    return read_text_prefix(file, MAX_SCRIPT_BYTES + 1)


def parse_script(file: Path) -> ast.Module:
    """Parse `file` as Python 3, or raise CloningError with the line of the error."""
    if file.stat().st_size > MAX_SCRIPT_BYTES:
        raise CloningError(f"{file}, line 1: the file is over the limit of {MAX_SCRIPT_BYTES >> 10} KB for a script")
    try:
        with warnings.catch_warnings(action="ignore"):
            return _parse_source(file, read_source(file))
    except SyntaxError as error:
        raise CloningError(f"{file}, line {error.lineno or 1}: it is not valid Python 3 ({error.msg})") from None
    except (ValueError, RecursionError, MemoryError):
        raise CloningError(f"{file}, line 1: the file is corrupt, or nested too deeply") from None


def _parse_source(file: Path, source: str) -> ast.Module:
    """Parse `source`, accepting a `return` that is indented less than its function's body, which is unambiguous."""
    try:
        return ast.parse(source)
    except IndentationError as error:
        lines = source.split("\n")
        index = (error.lineno or 1) - 1
        if not error.msg.startswith("unindent") or not lines[index].lstrip().startswith("return "):
            raise
        function = ast.parse("\n".join(lines[:index])).body[-1]
        if not isinstance(function, ast.FunctionDef):
            raise
        if len(lines[index]) - len(lines[index].lstrip()) >= function.body[0].col_offset:
            raise  # it is between two blocks of the function, and may belong to either
        lines[index] = lines[function.body[0].lineno - 1][: function.body[0].col_offset] + lines[index].lstrip()
        logger.warning("%s, line %d: the misindented `return` is read as the end of %s", file, index + 1, function.name)
        return ast.parse("\n".join(lines))


def find_module(name: str, directories: Iterable[Path], root: Path) -> Path | None:
    """Return the file of the module `name` inside `root`. A namespace package's `__init__.py` does not exist."""
    for directory in directories:
        path = directory.joinpath(*name.split("."))
        for file in (path / "__init__.py", path.parent / f"{path.name}.py"):
            if is_file_inside(file, root):
                return file
        if os.path.isdir(path) and any(is_file_inside(file, root) for file in path.glob("*.py")):
            return path / "__init__.py"
    return None
