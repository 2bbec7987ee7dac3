"""Writing an HTML page."""

import pytest

from cloning.errors import CloningError
from cloning.report.page import Page


def test_write_overwrites_only_report(tmp_path):
    model_path = tmp_path / "model.h5"
    report_path = tmp_path / "old.html"
    model_path.write_text("previous")
    report_path.write_text("previous")
    Page("Title").write(report_path)
    with pytest.raises(CloningError, match=r"model\.h5"):
        Page("Title").write(model_path)
    assert model_path.read_text() == "previous"
    assert "Title" in report_path.read_text(encoding="utf-8")


def test_add_warnings_omits_text_that_page_contains():
    page = Page("Title")
    page.add_note("a < b")
    page.add_warnings(["a < b", "a new warning"])
    html = page.to_html()
    assert html.count("a &lt; b") == html.count("a new warning") == 1
