"""Resolves a path or a name to the logs that it contains."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cloning.errors import CloningError
from cloning.files.archives import ARCHIVE_SUFFIXES, extract_to_cache, is_archive, is_hidden_name
from cloning.files.download import download_file
from cloning.files.signatures import read_file_type
from cloning.recordings.parsers.driving_log import is_driving_log
from cloning.recordings.parsers.fields import is_image_name
from cloning.recordings.parsers.labeled_images import parse_filename_angles
from cloning.recordings.parsers.tub import MANIFEST_NAME, MANIFEST_NAMES, is_tub
from cloning.skipped import SkippedInput, format_skipped

DATA_DIRECTORY = Path("data")
DOWNLOAD_URLS = {"udacity": "https://d17h27t6h515a5.cloudfront.net/topher/2016/December/584f6edd_data/data.zip"}
MAX_DIRECTORY_DEPTH = 8
MAX_DIRECTORY_COUNT = 20_000
_LOG_SUFFIXES = (".csv", ".tsv", ".txt")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")  # never read, but a log may have been saved as one
_UNSUPPORTED_SUFFIXES = (".npz", ".npy", ".rar", ".7z")  # may contain a recording, so they are reported
_CANDIDATE_ENDINGS = (*_LOG_SUFFIXES, *_WORKBOOK_SUFFIXES, *_UNSUPPORTED_SUFFIXES, *ARCHIVE_SUFFIXES, *MANIFEST_NAMES)
_DEFAULT_LOG_NAMES = ("driving_log.csv", "data.txt")


@dataclass
class LogSources:
    """The result of a search for logs. All paths are absolute."""

    logs: dict[Path, Path | None] = field(default_factory=dict)  # in name order, each with its archive, if any
    image_names: dict[Path, list[str]] = field(default_factory=dict)  # by directory, whether a log lists them or not
    skipped: list[SkippedInput] = field(default_factory=list)


def resolve_source(source: str | Path) -> Path:
    """Return `source` if it exists, else its match under data/. A key of DOWNLOAD_URLS is downloaded there."""
    path = Path(source).expanduser()
    data_path = DATA_DIRECTORY / path
    url = DOWNLOAD_URLS.get(str(source))
    for candidate in (path, data_path, *(Path(f"{data_path}{suffix}") for suffix in ARCHIVE_SUFFIXES)):
        # An empty data/udacity must not prevent the download.
        if candidate.is_file() or (candidate.is_dir() and (not url or any(candidate.iterdir()))):
            return candidate
    if url:
        return download_file(url, Path(f"{data_path}.zip"))
    raise CloningError(
        f"{source} does not exist; expected a directory, a log, an archive or a name under {DATA_DIRECTORY}/"
    )


def find_logs(path: Path) -> LogSources:
    """Find the text logs and tub manifests at `path` or, if there are none, the directories of labeled images."""
    if path.is_file() and not is_archive(path):
        log_path = path.with_name(MANIFEST_NAME) if path.suffix == ".catalog" else path
        return LogSources({Path(os.path.abspath(log_path)): None})
    archive = path if path.is_file() else None
    sources = LogSources()
    inner_archives: list[Path] = []
    for directory, names in _walk_directories(extract_to_cache(archive) if archive else path, sources.skipped):
        candidates = _list_candidate_files(directory, names)
        sources.logs |= dict.fromkeys(_select_logs(candidates, sources.skipped), archive)
        inner_archives += filter(is_archive, candidates)
        image_names = [name for name in names if is_image_name(name) and not is_hidden_name(name)]
        if image_names:
            sources.image_names[directory] = image_names
    if archive:
        reason = f"it is inside another archive; extract {archive} to read it"
        sources.skipped += [SkippedInput(str(inner_archive), reason, "archive") for inner_archive in inner_archives]
    else:
        _add_archives(sources, inner_archives)
    if not sources.logs:
        sources.logs = {
            directory: archive for directory, names in sources.image_names.items() if parse_filename_angles(names)
        }
    if sources.logs:
        return sources
    if sources.skipped:
        raise CloningError(f"{path} holds no readable recording; skipped {format_skipped(sources.skipped)[0]}")
    raise CloningError(f"{path} holds no recording: no driving_log.csv, Donkeycar tub or list of images and angles")


def _add_archives(sources: LogSources, archives: list[Path]) -> None:
    """Add the logs in `archives` to `sources`, skipping any archive that has a readable log beside or below it."""
    readable_logs = (log for log in sources.logs if log.name in MANIFEST_NAMES or is_driving_log(log))
    log_ancestors = {directory for log in readable_logs for directory in log.parents}
    for archive in archives:
        if archive.parent in log_ancestors:
            reason = "it may be a copy of the recording beside it; give its path to read it"
            sources.skipped.append(SkippedInput(str(archive), reason, "archive"))
            continue
        try:
            archive_sources = find_logs(archive)
        except CloningError as error:
            sources.skipped.append(SkippedInput.from_error(archive, error, "archive"))
            continue
        sources.logs |= archive_sources.logs
        sources.image_names |= archive_sources.image_names
        sources.skipped += archive_sources.skipped


def _walk_directories(root: Path, skipped: list[SkippedInput]) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory with the names of its files. Append directories that are not searched to `skipped`."""

    def skip_unreadable(error: OSError) -> None:
        skipped.append(SkippedInput(error.filename, f"it cannot be opened ({error.strerror})", "directory"))

    absolute_root = os.path.abspath(root)
    visited: set[str] = set()
    for directory, subdirectories, names in os.walk(absolute_root, onerror=skip_unreadable, followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in visited:
            subdirectories.clear()
            continue
        if directory[len(absolute_root) :].count(os.sep) > MAX_DIRECTORY_DEPTH:
            skipped.append(SkippedInput(directory, f"it is over {MAX_DIRECTORY_DEPTH} levels deep", "directory"))
            subdirectories.clear()
            continue
        visited.add(real_path)
        if len(visited) > MAX_DIRECTORY_COUNT:
            raise CloningError(
                f"{root} is over the limit of {MAX_DIRECTORY_COUNT:,} directories; give the recording's directory"
            )
        subdirectories[:] = sorted(name for name in subdirectories if not is_hidden_name(name))
        yield Path(directory), names


def _list_candidate_files(directory: Path, names: list[str]) -> list[Path]:
    """Return the files that could be a log or contain a recording."""
    paths = (directory / name for name in sorted(names) if name.lower().endswith(_CANDIDATE_ENDINGS))
    return [path for path in paths if not is_hidden_name(path.name) and path.is_file()]


def _select_logs(files: list[Path], skipped: list[SkippedInput]) -> list[Path]:
    """Return the logs among one directory's `files`, and append the rejected candidates to `skipped`.

    A file whose name or location marks it as a log is selected even if corrupt, so that its parser reports the cause.
    """
    tubs = [path for path in files if path.name in MANIFEST_NAMES and is_tub(path)]
    tables = [path for path in files if path.suffix.lower() in (*_LOG_SUFFIXES, *_WORKBOOK_SUFFIXES)]
    readable_logs = [path for path in tables if path.suffix.lower() in _LOG_SUFFIXES and is_driving_log(path)]
    default_logs = [path for path in tables if path.name.lower() in _DEFAULT_LOG_NAMES]
    readable_default_logs = [path for path in default_logs if path in readable_logs]
    presumed_logs = [path for path in tables if _is_presumed_log(path)]
    selected = tubs or readable_default_logs[:1] or [*readable_logs, *default_logs] or presumed_logs
    for path in files:
        if path in selected or is_archive(path):
            continue
        if path in readable_logs:
            reason = f"it may be an edited copy of {selected[0].name}; give its path to read it"
            skipped.append(SkippedInput(str(path), reason, "log"))
        elif os.access(path, os.R_OK) and (file_type := read_file_type(path)):
            skipped.append(SkippedInput(str(path), f"it is {file_type}"))
    return selected


def _is_presumed_log(table_path: Path) -> bool:
    is_beside_images = table_path.suffix.lower() != ".txt" and table_path.with_name("IMG").is_dir()
    return table_path.name.lower().startswith("driving_log") or is_beside_images
