import errno

import pytest

from cloning.errors import CloningError
from cloning.files.atomic import replace_atomically, write_text


def test_failed_write_keeps_previous_file_and_removes_temporary_file(tmp_path):
    path = tmp_path / "model.h5"
    write_text(path, "previous")
    with pytest.raises(OSError, match="full"), replace_atomically(path, keep_previous=True) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model.h5", "previous")]


def test_permission_error_names_requested_path(tmp_path):
    with (
        pytest.raises(CloningError, match=r"page\.html: Permission denied"),
        replace_atomically(tmp_path / "page.html") as temporary_path,
    ):
        raise PermissionError(errno.EACCES, "Permission denied", str(temporary_path))


def test_backups_within_one_second_get_distinct_names(tmp_path):
    for text in "abc":
        write_text(tmp_path / "model.h5", text, keep_previous=True)
    assert (tmp_path / "model.h5").read_text() == "c"
    assert sorted(path.read_text() for path in tmp_path.glob("model-20*.h5")) == ["a", "b"]
