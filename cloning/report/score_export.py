"""Exports evaluation records as a pandas table or a CSV file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloning.errors import CloningError
from cloning.evaluation.records import EvaluationRecord
from cloning.files.atomic import check_writable, write_text
from cloning.process.messages import format_message

if TYPE_CHECKING:
    import pandas

_CSV_HEADER_PREFIX = b"model,source,"
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def build_data_frame(records: Sequence[EvaluationRecord]) -> "pandas.DataFrame":
    """Return one row for each record."""
    return _flatten_rows([record.to_dict() for record in records])


def check_csv_path(path: Path) -> None:
    """Raise unless `path` is new or a previous score table. This protects driving logs and models."""
    check_writable(path)
    if not path.exists():
        return
    with path.open("rb") as file:
        prefix = file.read(len(_CSV_HEADER_PREFIX))
    if not _CSV_HEADER_PREFIX.startswith(prefix):
        raise CloningError(f"{path} exists and is not a previous table of scores; choose another `csv`")


def write_csv(path: Path, records: Sequence[EvaluationRecord]) -> None:
    rows = [_encode_csv_value(_format_messages(record).to_dict()) for record in records]
    write_text(path, _flatten_rows(rows).to_csv(index=False))


def _format_messages(record: EvaluationRecord) -> EvaluationRecord:
    """Return a copy whose error and notes name options in the caller's form: keywords or flags."""
    return replace(
        record, error=record.error and format_message(record.error), notes=list(map(format_message, record.notes))
    )


def _flatten_rows(rows: list[dict[str, Any]]) -> "pandas.DataFrame":
    """Give each nested key a column, and drop the empty columns."""
    import pandas

    return pandas.json_normalize(rows, sep=" ").dropna(axis="columns", how="all").convert_dtypes()


def _encode_csv_value(value: Any) -> Any:
    """Join sequences with spaces, and escape text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, dict):
        return {key: _encode_csv_value(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        value = " ".join(item if isinstance(item, str) else f"{item:g}" for item in value) or None
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value
