"""Measure the recall and false positive rate, by row, of the anomaly detection in `inspect`.

python -m benchmarks.anomalies [--seed N] [RECORDING ...]

Each kind of anomaly is spliced into the first 1,500 rows of each recording's longest segment, at three positions in
turn. With no recording, crashes and excursions are driven in the simulator.
"""

import math
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import cloning
from benchmarks.anomaly_drives import (
    ANOMALY_KINDS,
    LabeledRow,
    simulate_crashes,
    simulate_excursion,
    synthesize_anomaly,
)
from benchmarks.common import create_parser
from cloning.driving.vehicle import MODEL_CAR, UNITY, Vehicle
from cloning.files.images import encode_jpeg, read_rgb
from cloning.recordings.analysis.anomalies import detect_anomalies
from cloning.recordings.recording import Recording
from cloning.simulator.clocks import FRAME_HZ

type ConfusionCounts = Counter[tuple[bool, bool]]  # row counts by (is_anomalous, is_flagged)

NORMAL_ROW_COUNT = 1500
TRACK_NAMES = ("lake", "hills", "switchbacks")


def write_recording(rows: Sequence[LabeledRow], row_interval_s: float, has_speed: bool, directory: Path) -> Recording:
    """Return `rows` as a recording. The frames that are not yet files are written to `directory`."""
    paths = []
    for index, row in enumerate(rows):
        if isinstance(row.frame, str):
            paths.append(row.frame)
        else:
            path = directory / f"{index}.jpg"
            path.write_bytes(encode_jpeg(row.frame))
            paths.append(str(path))
    height, width, _ = read_rgb(paths[0]).shape
    return Recording(
        source="spliced",
        images={"center": paths},
        steering=np.array([row.steering for row in rows], float),
        speed_mph=np.array([row.speed_mph for row in rows], float) if has_speed else None,
        time_s=np.arange(len(rows)) * row_interval_s,
        segments=(range(len(rows)),),
        frame_shape=(height, width),
        vehicle=Vehicle(),
        throttle=np.array([row.throttle for row in rows], float),
    )


def score_detection(rows: Sequence[LabeledRow], row_interval_s: float, has_speed: bool) -> ConfusionCounts:
    """Run anomaly detection on `rows`, and compare the flagged rows with their labels."""
    with tempfile.TemporaryDirectory() as directory:
        report = detect_anomalies(write_recording(rows, row_interval_s, has_speed, Path(directory)))
    flagged_indices = {index for anomaly in report.anomalies for index in anomaly.rows}
    return Counter((bool(row.is_anomalous), index in flagged_indices) for index, row in enumerate(rows))


def compute_flagged_fraction(counts: ConfusionCounts, is_anomalous: bool) -> float:
    """Return the recall if `is_anomalous`, and otherwise the false positive rate."""
    row_count = counts[is_anomalous, True] + counts[is_anomalous, False]
    return counts[is_anomalous, True] / row_count if row_count else math.nan


def print_scores(name: str, counts_by_case: Mapping[str, ConfusionCounts]) -> None:
    """Print the overall recall and false positive rate, and the recall of each case."""
    total_counts: ConfusionCounts = sum(counts_by_case.values(), Counter())
    recall = compute_flagged_fraction(total_counts, is_anomalous=True)
    false_positive_rate = compute_flagged_fraction(total_counts, is_anomalous=False)
    case_recalls = ", ".join(
        f"{case} {compute_flagged_fraction(counts, is_anomalous=True):.0%}" for case, counts in counts_by_case.items()
    )
    print(f"{name:22} recall {recall:6.1%}  false positives {false_positive_rate:5.1%}  ({case_recalls})", flush=True)


def evaluate_spliced_anomalies(source: str, rng: np.random.Generator) -> None:
    recording = cloning.read_recording(source)
    assert recording.throttle is not None
    assert recording.row_interval_s
    normal_rows = [
        LabeledRow(
            recording.images["center"][index],
            recording.steering[index],
            recording.throttle[index],
            recording.get_logged_speed(index) or math.nan,
            is_anomalous=False,
        )
        for index in max(recording.segments, key=len)[:NORMAL_ROW_COUNT]
    ]
    has_speed = recording.speed_mph is not None
    counts_by_kind: dict[str, ConfusionCounts] = {kind: Counter() for kind in ANOMALY_KINDS}
    for kind, counts in counts_by_kind.items():
        for index in rng.integers(100, len(normal_rows) - 200, 3).tolist():
            rows = [*normal_rows[:index], *synthesize_anomaly(kind, normal_rows, index, rng), *normal_rows[index:]]
            counts.update(score_detection(rows, recording.row_interval_s, has_speed))
    print_scores(Path(source).name, counts_by_kind)


def evaluate_simulated_anomalies(seed: int) -> None:
    for vehicle_name, vehicle in (("Unity's car", UNITY), ("model car", MODEL_CAR)):
        for kind, simulate_drive in (
            ("crash", partial(simulate_crashes, vehicle=vehicle, seed=seed)),
            ("off road", partial(simulate_excursion, vehicle=vehicle)),
        ):
            counts_by_track = {
                track_name: score_detection(list(simulate_drive(track_name)), 1 / FRAME_HZ, has_speed=vehicle is UNITY)
                for track_name in TRACK_NAMES
            }
            print_scores(f"{vehicle_name}, {kind}", counts_by_track)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("recordings", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    for source in args.recordings:
        evaluate_spliced_anomalies(source, rng)
    if not args.recordings:
        evaluate_simulated_anomalies(args.seed)


if __name__ == "__main__":
    main()
