"""Parses the owner and the type of a submitted entry from its file or directory name."""

import re
from pathlib import Path

from cloning.files.archives import ARCHIVE_SUFFIXES
from cloning.models.importers.keras.reader import MODEL_SUFFIXES

EXPORT_SUFFIXES = (".onnx", ".tflite")
PYTORCH_SUFFIXES = (".pt", ".pth")
ALL_MODEL_SUFFIXES = (*MODEL_SUFFIXES, *EXPORT_SUFFIXES, *PYTORCH_SUFFIXES)
UNSUPPORTED_ARCHIVE_SUFFIXES = (".rar", ".7z", ".zipx", ".gz", ".bz2", ".xz", ".zst", ".tbz2", ".txz")
ALL_ARCHIVE_SUFFIXES = (*ARCHIVE_SUFFIXES, *UNSUPPORTED_ARCHIVE_SUFFIXES)
DOCUMENT_SUFFIXES = (".pdf", ".ipynb", ".doc", ".docx", ".odt", ".rtf", ".pages", ".ppt", ".pptx")

# Words for the parts of one repository. A name that has only these and numbers identifies no student.
_STORAGE_WORDS = (
    "model|weight|checkpoint|ckpt|chkpt|snapshot|epoch|net|network|nvidia|lenet|comma|pilot|vgg|resnet|mobilenet|cnn"
    "|keras|onnx|tflite|output|out|saved?|trained|training|train|test|valid|validation|loss|log|run|experiment|exp"
    "|trial|try|attempt|version|old|older|new|best|last|latest|previous|prev|backup|bak|copy|tmp|temp|draft|track|lake"
    "|jungle|data|dataset|recording|lap|img|image|video|figure|plot|media|asset|resource|example|sample|doc|notebook"
    "|src|source|code|script|util|helper|lib|tool|config|drive|driving|steering|simulator|env|venv|baseline|reference"
    "|solution|report|writeup|readme|license|requirement|template|rubric|syllabus|instruction|preprocess|misc|mine"
)
_ASSIGNMENT_WORDS = "project|final|result|work|repo|repository|main|master|carnd|behaviou?ral|cloning|clone|term"
_STORAGE_WORD = re.compile(rf"(?:my)?(?:(?:{_STORAGE_WORDS})s?){{1,3}}|my|v|cp|tf")
_ASSIGNMENT_WORD = re.compile(rf"(?:my)?(?:(?:{_ASSIGNMENT_WORDS}|{_STORAGE_WORDS})s?){{1,3}}")
_GROUP_NAME = re.compile(
    r"(.*[-_ ])?(submissions|students|hand[-_ ]?ins)([-_ ].*)?"
    r"|(class|cohort|section|late|mon|tue|wed|thu|fri|(mon|tues|wednes|thurs|fri|satur|sun)day)"
    r"([-_ ]?\d+|[-_ ]\w\w?)?",
    re.IGNORECASE,
)
# Learning management systems export one flat directory, with the student as a prefix of each original file name.
_LMS_NAMES = (
    re.compile(r"(?P<owner>.+_\d+)_assignsubmission_[a-z]+_?(?P<original>.*)"),  # Moodle
    re.compile(r"(?P<owner>.+_attempt_\d{4}(-\d\d){5})_?(?P<original>.*)"),  # Blackboard
    re.compile(r"(?P<owner>[^_]+(_late|_LATE)?_\d{3,})_\d{3,}_(?P<original>.+)"),  # Canvas
)


def has_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().endswith(suffixes)


def strip_suffixes(file_name: str) -> str:
    """Return "s1" for "s1.pdf", "s1.tar.gz" and "s1.h5.zip", and "s1.final" for "s1.final.zip"."""
    stem = Path(file_name).stem
    while Path(stem).suffix.lower() in (".tar", *ALL_MODEL_SUFFIXES):
        stem = Path(stem).stem
    return stem


def parse_owner(stem: str) -> str:
    """Return a key common to one student's entries ("s 1" for "s1" and "s1_final_v2"), or "" for "model_v2"."""
    if match := _match_lms_name(stem):
        return match["owner"].casefold().replace("_late_", "_")
    words = _split_words(stem)
    owner_words = []
    follows_generic_word = False
    for word in words:
        if word.isdigit() and follows_generic_word:
            continue
        follows_generic_word = _is_generic_word(word)
        if not follows_generic_word:
            owner_words.append(word)
    if len(owner_words) < len(words) and all(word.isdigit() or word == "p" for word in owner_words):
        return ""  # such as "2017-03-04_model" or "CarND-P3"
    return " ".join(owner_words) if words else stem


def is_storage_name(stem: str) -> bool:
    """Return whether the name is like "checkpoints" or "data", as opposed to "project3", which may contain a class."""
    return not parse_owner(stem) and any(map(_STORAGE_WORD.fullmatch, _split_words(stem)))


def is_group_name(stem: str) -> bool:
    return bool(_GROUP_NAME.fullmatch(stem))


def is_lms_name(name: str) -> bool:
    return _match_lms_name(name) is not None


def strip_lms_prefix(file_name: str) -> str:
    """Return the file's original name, without the student prefix."""
    match = _match_lms_name(file_name)
    return match["original"] if match and Path(match["original"]).suffix else file_name


def _match_lms_name(name: str) -> re.Match[str] | None:
    for pattern in _LMS_NAMES:
        match = pattern.fullmatch(name)
        if match and not all(word.isdigit() or _is_generic_word(word) for word in _split_words(match["owner"])):
            return match
    return None


def _is_generic_word(word: str) -> bool:
    return bool(_STORAGE_WORD.fullmatch(word) or _ASSIGNMENT_WORD.fullmatch(word))


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name.casefold())
