"""The same rows, in the formats that the simulator, spreadsheets and scripts save."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cloning.errors import CloningError
from cloning.recordings.parsers import log as log_module
from cloning.recordings.parsers.columns import CONTROL_ROLES
from cloning.recordings.parsers.driving_log import read_driving_log
from cloning.recordings.parsers.fields import join_decimal_commas
from cloning.recordings.parsers.log import InvalidRowError
from cloning.recordings.reader import read_recording
from tests.recordings.support import CONTROLS, HEADER, SPEEDS, STEERING, make_images, make_recording, write_lines

# Row templates have the center, left and right images, then steering, throttle, brake and speed (v), and the index (i).
# Uppercase fields use decimal commas.
DEFAULT_TEMPLATE = "{c},{l},{r},{s},{t},{b},{v}"
DECIMAL_COMMA_TEMPLATE = "{c},{l},{r},{S},{T},{B},{V}"
SPACED_DECIMAL_COMMA_TEMPLATE = "{c}, {l}, {r}, {S}, {T}, {B}, {V}"
# The preamble above the rows, and the row template.
FORMATS = {
    "no header": ("", DEFAULT_TEMPLATE),
    "spaces": (HEADER, "IMG/{c}, IMG/{l}, IMG/{r}, {s}, {t}, {b}, {v}"),
    "spaces between paths only": ("", "/a b/{c}, /a b/{l}, /a b/{r},{s},{t},{b},{v}"),
    "title": (f"Lake, 2 laps\n\n{HEADER}", DEFAULT_TEMPLATE),
    "title without header": ("Three laps of the steering data, centre lane", DEFAULT_TEMPLATE),
    "title with commas": ("Lake, centre lane, two laps, mouse, steering test", DEFAULT_TEMPLATE),
    "renamed": ("Center Image,Left Image,Right Image,SteeringAngle,Gas,Break,Speed (mph)", DEFAULT_TEMPLATE),
    "German header": ("Mitte,Links,Rechts,Winkel,Pedal,Bremse,Tempo", DEFAULT_TEMPLATE),
    "numbered header": ("0,1,2,3,4,5,6", DEFAULT_TEMPLATE),
    "commented header": (f"# {HEADER}", DEFAULT_TEMPLATE),
    "reordered": ("speed,right,steering,center,brake,left,throttle", "{v},{r},{s},{c},{b},{l},{t}"),
    "reordered cameras": ("", "{l},{c},{r},{s},{t},{b},{v}"),
    "steering by elimination": ("center,left,right,throttle,y,speed", "{c},{l},{r},{t},{s},{v}"),
    "similar names": ("center,left,right,steering_left,steering,speed", "{c},{l},{r},1,{s},{v}"),
    "index": (f",{HEADER}", "{i}," + DEFAULT_TEMPLATE),
    "index without header": ("", "{i}," + DEFAULT_TEMPLATE),
    "index without heading": (HEADER, '"{i}",' + DEFAULT_TEMPLATE),
    "extra columns": ("", DEFAULT_TEMPLATE + ",0.5,3,True"),
    "trailing commas": (HEADER + ",,", DEFAULT_TEMPLATE + ",,"),
    "quoted": (HEADER, '"C:\\a, b\\{c}","{l}","{r}","{S}","{T}","{B}","{V}"'),
    "row in one cell": (f'"{HEADER}"', f'"{DEFAULT_TEMPLATE}"'),
    "semicolons": ("sep=;\n" + HEADER.replace(",", ";"), "{c};{l};{r};{S};{T};{B};{V}"),
    "semicolons after a spreadsheet": ("", DEFAULT_TEMPLATE.replace(",", ";") + ";;"),
    "tabs": (HEADER.replace(",", "\t"), DEFAULT_TEMPLATE.replace(",", "\t")),
    "space separated": (HEADER.replace(",", " "), DEFAULT_TEMPLATE.replace(",", " ")),
    "decimal commas, spaced": ("", SPACED_DECIMAL_COMMA_TEMPLATE),
    "decimal commas, unspaced": ("", DECIMAL_COMMA_TEMPLATE),
    "decimal commas under a header": (HEADER, "{c}, {l}, {r},{S},{T},{B},{V}"),
    "decimal commas and a comma in a path": ("", "/u/Li, 2/{c},/u/Li, 2/{l},/u/Li, 2/{r},{S},{T},{B},{V}"),
    "network path": ("", "\\\\nas\\Doe, J\\{c},\\\\nas\\Doe, J\\{l},\\\\nas\\Doe, J\\{r},{s},{t},{b},{v}"),
    "center only": ("", "{c},,,{s},{t},{b},{v}"),
    "center only, decimal commas": ("", "{c},,,{S},{T},{B},{V}"),
    "center only, placeholders": ("", "{c},nan,None,{s},{t},{b},{v}"),
    "one image column": ("", "{c},{s},{t},{b},{v}"),
    "one image column, last": ("steering;speed;image", "{S};{V};{c}"),
}
FUZZ_TOKENS = ["a.jpg", "left_b.png", "C:\\x", "0", "-0.5", "1E-05", "steering", "speed", "image", "time_s"]
FUZZ_SEPARATORS = list(',,,;"\t \n\n\0')
VALID_FUZZ_TOKENS = ["a.jpg", ",", "-0.5"]
UNAMBIGUOUS_CONTROLS = (-0.25, 0.5, 0.75, 12.5)


@pytest.fixture(scope="module")
def log_path(tmp_path_factory):
    return tmp_path_factory.mktemp("données d'été") / "log.csv"


@pytest.fixture(scope="module")
def format_rows(log_path):
    """Write the images beside `log_path`, and return a function that fills a template with each row of CONTROLS."""
    names_by_row = make_images(log_path.with_name("IMG"))

    def fill_template(template):
        lines = []
        for index, (names, controls) in enumerate(zip(names_by_row, CONTROLS, strict=True)):
            values = [*names, *controls, *(value.replace(".", ",") for value in controls)]
            lines.append(template.format(i=index, **dict(zip("clrstbvSTBV", values, strict=True))))
        return lines

    return fill_template


@pytest.mark.parametrize(("preamble", "template"), FORMATS.values(), ids=FORMATS)
def test_read_recording_gives_same_rows_for_every_format(log_path, format_rows, preamble, template):
    recording = read_recording(write_lines(log_path, [preamble, *format_rows(template)]))
    assert recording.steering.tolist() == STEERING
    assert recording.speed_mph.tolist() == SPEEDS
    assert not recording.skipped
    assert len(recording.images) == (3 if "{l}" in template else 1)
    assert all(f"{camera}_" in path for camera, paths in recording.images.items() for path in paths)


@pytest.mark.parametrize(("encoding", "newline"), [("cp1251", "\r\n"), ("shift_jis", "\r"), ("utf-8-sig", "\n")])
def test_read_recording_accepts_any_encoding_and_newline(log_path, format_rows, encoding, newline):
    lines = [HEADER, *format_rows("D:\\Данные\\{c},D:\\Данные\\{l},D:\\Данные\\{r},{s},{t},{b},{v}")]
    log_path.write_bytes(newline.join(lines).encode(encoding))
    assert read_recording(log_path).steering.tolist() == STEERING


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(("name", "separator"), [("driving_log.csv", ","), ("laps.txt", "\t")])
def test_read_recording_accepts_utf_16_from_powershell_and_excel(
    log_path, format_rows, tmp_path, encoding, name, separator
):
    shutil.copytree(log_path.with_name("IMG"), tmp_path / "laps" / "IMG")
    text = "\r\n".join([f"\ufeff{HEADER}", *format_rows(DEFAULT_TEMPLATE), ""]).replace(",", separator)
    (tmp_path / "laps" / name).write_bytes(text.encode(encoding))
    assert read_recording(tmp_path / "laps").steering.tolist() == STEERING


def test_read_recording_accepts_concatenated_formats(log_path, format_rows):
    reordered_header, reordered_template = FORMATS["reordered"]
    lines = [
        *format_rows(DEFAULT_TEMPLATE)[:2],
        *format_rows(DECIMAL_COMMA_TEMPLATE)[2:4],
        "\ufeff" + reordered_header,
        *format_rows(reordered_template)[4:],
    ]
    assert read_recording(write_lines(log_path, lines)).speed_mph.tolist() == SPEEDS


@pytest.mark.parametrize("template", [DEFAULT_TEMPLATE, DECIMAL_COMMA_TEMPLATE, SPACED_DECIMAL_COMMA_TEMPLATE])
@pytest.mark.parametrize("preamble", ["", HEADER])
def test_read_driving_log_never_misreads_truncated_last_row(log_path, format_rows, preamble, template):
    *complete_lines, last_line = format_rows(template.replace("{c}", "IMG/{c}"))
    for length in range(len("IMG/"), len(last_line)):
        log = read_driving_log(write_lines(log_path, [preamble, *complete_lines, last_line[:length]]))
        assert len(log.rows) + len(log.skipped) == len(STEERING)
        assert [row.steering for row in log.rows] == STEERING[: len(log.rows)], last_line[:length]


@pytest.mark.parametrize("value", ["", "NaN", "inf", "#VALUE!", "7.5"])
@pytest.mark.parametrize("line_number", [1, 6])
def test_read_recording_skips_only_row_with_invalid_steering(log_path, format_rows, value, line_number):
    lines = format_rows(DEFAULT_TEMPLATE) * 2
    lines[line_number - 1] = format_rows(DEFAULT_TEMPLATE.replace("{s}", value))[line_number - 1]
    recording = read_recording(write_lines(log_path, lines))
    assert [entry.line for entry in recording.skipped] == [line_number]
    assert recording.steering.tolist() == np.delete(STEERING * 2, line_number - 1).tolist()


def test_read_recording_skips_row_with_ambiguous_decimal_commas(log_path, format_rows):
    lines = [*format_rows(DECIMAL_COMMA_TEMPLATE), format_rows("{c},{l},{r},0,1,1,0,5")[0]]
    (entry,) = read_recording(write_lines(log_path, lines)).skipped
    assert entry.line == 7
    assert "ambiguous" in entry.reason


@pytest.mark.parametrize(
    ("preamble", "template", "expected_message"),
    [
        ("", "{c},{l},{r},{t},{b},{v},{s}", "header"),
        ("", "{c},{l},{r},,{t},{b},{v}", "header"),
        ("", "{c},0,0,{s},{t},{b},{v}", "header"),
        ("", "{s},{t},{b},{v},{c},{l},{r}", "header"),
        ("", "{l},{r},{s},{t},{b},{v}", "no center image"),
        ("image,steer_a,steer_b", "{c},{s},{t}", "'steer a', 'steer b'"),
        ("image,steering (deg)", "{c},{s}", "`steering_scale`"),
        ("image,steering", "{c},{v}", "`steering_scale`"),
        (HEADER, "", "no rows"),
    ],
)
def test_read_recording_rejects_ambiguous_columns(log_path, format_rows, preamble, template, expected_message):
    with pytest.raises(CloningError, match=expected_message):
        read_recording(write_lines(log_path, [preamble, *format_rows(template)]))


def test_read_recording_converts_speed_from_header_unit(log_path, format_rows):
    recording = read_recording(write_lines(log_path, ["image,steering,speed (km/h)", *format_rows("{c},{s},{v}")]))
    assert recording.speed_mph * 1.609344 == pytest.approx(SPEEDS)


@given(st.tuples(*(st.floats(*limits, allow_subnormal=False) for limits in [(-1, 1), (0, 1), (0, 1), (0, 39)])))
@example(UNAMBIGUOUS_CONTROLS)
def test_join_decimal_commas_is_exact_or_reports_ambiguity(values):
    expected_fields = [f"{value + 0:.7G}" if value else "0" for value in values]
    split_fields = ",".join(expected_fields).replace(".", ",").split(",")
    try:
        assert join_decimal_commas(split_fields, CONTROL_ROLES) == expected_fields
    except InvalidRowError as error:
        assert "ambiguous" in str(error)
        assert values != UNAMBIGUOUS_CONTROLS


@given(tokens=st.lists(st.sampled_from(FUZZ_TOKENS + FUZZ_SEPARATORS), max_size=40))
@example(tokens=VALID_FUZZ_TOKENS)
def test_read_driving_log_parses_or_rejects_any_text(log_path, tokens):
    try:
        steering = [row.steering for row in read_driving_log(write_lines(log_path, ["".join(tokens)])).rows]
    except CloningError:
        steering = []
    assert np.isfinite(steering).all()
    if tokens == VALID_FUZZ_TOKENS:
        assert steering == [-0.5]


def test_read_recording_rejects_unrelated_csv_near_its_start(tmp_path):
    with pytest.raises(CloningError, match="line 1 to 1001"):
        read_recording(write_lines(tmp_path / "prices.csv", ["apples,3,0.5"] * 50_000))


@pytest.mark.parametrize("limit_name", ["MAX_LOG_BYTES", "MAX_ROWS"])
def test_read_recording_rejects_oversized_log(tmp_path, monkeypatch, limit_name):
    monkeypatch.setattr(log_module, limit_name, 5)
    with pytest.raises(CloningError, match="over the limit"):
        read_recording(make_recording(tmp_path))


@pytest.mark.slow
def test_read_recording_matches_known_values_of_real_logs(real_data_directory):
    for name, expected in json.loads((real_data_directory / "logs" / "expected.json").read_text()).items():
        recording = read_recording(real_data_directory / "logs" / name)
        actual = (len(recording), len(recording.skipped), recording.steering.mean(), recording.speed_mph.mean())
        assert actual == pytest.approx(tuple(expected.values()), abs=1e-4), name


@pytest.mark.slow
def test_read_driving_log_recovers_real_log_with_decimal_commas(real_data_directory, tmp_path):
    original_path = real_data_directory / "udacity_driving_log.csv"
    converted_text = original_path.read_text().replace(" ", "").replace(".", ",").replace(",jpg", ".jpg")
    converted_path = write_lines(tmp_path / "log.csv", [converted_text])
    assert read_driving_log(converted_path).rows == read_driving_log(original_path).rows
