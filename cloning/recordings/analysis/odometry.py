"""Visual odometry: the distance between consecutive frames, by template matching of bird's-eye views of the ground.

Lengths are in camera heights, since a single camera gives no absolute scale. A cell is one row of the bird's-eye view.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from cloning.driving.camera import CameraRig
from cloning.recordings.analysis.frame_loading import (
    ROWS_PER_CHUNK,
    get_downscale_factor,
    map_with_progress,
    read_grayscale,
)
from cloning.recordings.analysis.optical_flow import REPEATED_FRAME_THRESHOLD, compute_frame_difference
from cloning.recordings.analysis.regression import fit_robust_linear

_MAX_DISPLACEMENT = 1.8  # between two frames
_MAX_TURN_RAD = 0.3
_REVERSE_CELL_COUNT = 10
_TEMPLATE_CELL_COUNT = 50
_TURN_RESOLUTION_RAD = 0.002  # of the cached bird's-eye maps
_PIVOT_DISTANCE = 1.0  # approximately from the car's center of rotation to the camera
_MIN_TURN_RADIUS = 0.6  # no car rotates in place
_TRANSITION_COST = 0.15  # per cell of difference between consecutive displacements; a clear match scores about 0.8
_MAX_STATIONARY_DIFFERENCE = 0.25  # as a fraction of the median frame difference
_MIN_CONFIDENT_SCORE = 0.33  # for the moving average of the scores; random matches give about 0.2
_MOVING_AVERAGE_ROWS = 15
_CHUNK_OVERLAP_ROWS = 8  # lets the last rows of a chunk find a following frame that is not a repeat
_MASKED_SCORE = -9

# The columns of a match table, which has one row per frame. A score for each candidate displacement follows.
_DIFFERENCE_COLUMN = 0
_TURN_COLUMN = 1
_FIRST_SCORE_COLUMN = 2


@dataclass(frozen=True, eq=False)
class Odometry:
    """The result of `estimate_odometry`."""

    displacements: np.ndarray  # from each row to the next; negative in reverse
    observed_fraction: float  # of the displacements that were matched confidently; the others are interpolated


class _SideMatch(NamedTuple):
    """The result of matching the left and right halves of the ground separately."""

    score: float  # of the weaker half
    displacement_difference: float  # right minus left, after the turn is compensated
    turn_difference: float  # the difference that the turn alone would cause
    displacement: float


def estimate_odometry(
    paths: Sequence[str], segments: Sequence[range], rig: CameraRig, rotate: bool = False
) -> Odometry:
    """Return the smoothest series of displacements that matches the frames, since a single pair is often ambiguous."""
    matcher = _GroundMatcher(rig)
    candidates = matcher.candidate_displacements
    table = np.zeros((len(paths), _FIRST_SCORE_COLUMN + len(candidates)), np.float32)

    def match_chunk(remaining_rows: range) -> None:
        chunk_rows = remaining_rows[:ROWS_PER_CHUNK]
        chunk_paths = [paths[row] for row in remaining_rows[: ROWS_PER_CHUNK + _CHUNK_OVERLAP_ROWS]]
        table[chunk_rows] = matcher.match_sequence(chunk_paths, rotate)[: len(chunk_rows)]

    chunks = [segment[start:] for segment in segments for start in range(0, len(segment), ROWS_PER_CHUNK)]
    map_with_progress(match_chunk, chunks, "measuring the car")

    # A camera that is slower than the log repeats frames, and those pairs carry no information.
    rows = np.flatnonzero(table[:, _DIFFERENCE_COLUMN] > REPEATED_FRAME_THRESHOLD)
    displacements = np.zeros(len(paths))
    if not len(rows):
        return Odometry(displacements, 0.0)
    scores = _suppress_implausible_scores(
        table[rows, _FIRST_SCORE_COLUMN:], candidates, table[rows, _DIFFERENCE_COLUMN], table[rows, _TURN_COLUMN]
    )
    scores_by_segment = np.split(scores, np.searchsorted(rows, [segment.start for segment in segments[1:]]))
    cells = np.concatenate([_decode_viterbi(part) for part in scores_by_segment if len(part)])
    estimates = np.interp(_refine_peaks(scores, cells), np.arange(len(candidates)), candidates)
    is_confident = _compute_moving_average(scores[np.arange(len(rows)), cells]) > _MIN_CONFIDENT_SCORE
    if is_confident.any():
        interpolated = np.interp(rows, rows[is_confident], _compute_moving_average(estimates[is_confident]))
        displacements[rows] = np.where(is_confident, estimates, interpolated)
    return Odometry(displacements, float(is_confident.mean()))


def estimate_focal_correction(
    frame_pairs: Sequence[Sequence[np.ndarray]], turns_rad: np.ndarray, rig: CameraRig
) -> float:
    """Return the ratio of the true focal length to that of `rig`, from grayscale `frame_pairs` and their turns.

    The ground on the outside of a curve moves faster. With a wrong focal length, part of that difference remains after
    the turn is compensated.
    """
    matcher = _GroundMatcher(rig)
    sharpest_indices = np.argsort(-np.abs(turns_rad))[: len(frame_pairs) // 2]
    matches = np.array([matcher.match_sides(frame_pairs[index], turns_rad[index]) for index in sharpest_indices])
    scores = matches[:, 0]
    _, displacement_differences, turn_differences, displacements = matches[scores >= np.median(scores)].T
    # Camera roll also causes a difference, in proportion to the displacement.
    design = np.column_stack([turn_differences, displacements])
    uncompensated_fraction = fit_robust_linear(design, displacement_differences, min_residual_scale=1e-9)[0]
    return float((1 - min(uncompensated_fraction, 0.75)) ** -0.5)


class _GroundMatcher:
    """Matches frames from one camera: the horizon gives the turn, and the nearest ground gives the displacement."""

    def __init__(self, rig: CameraRig) -> None:
        self._rig = rig
        max_azimuth_rad = min(0.95 * math.radians(rig.field_of_view_deg) / 2, 0.8)
        azimuths_rad, self._column_rad = np.linspace(-max_azimuth_rad, max_azimuth_rad, 129, retstep=True)
        depressions = np.linspace(-0.2, 0.08, 20)[:, None]
        self._horizon_map = self._project_directions(np.sin(azimuths_rad), depressions, np.cos(azimuths_rad))
        self._horizon_margin = int(min(_MAX_TURN_RAD / self._column_rad, 40))

        distances = np.geomspace(0.3, 20, 300)
        nearest_distance = distances[np.argmax(rig.project_directions(0, 1, distances)[:, 1] < rig.hood_row - 3)]
        cell_length = (nearest_distance + 0.6) / _TEMPLATE_CELL_COUNT
        forward_cell_count = max(int(_MAX_DISPLACEMENT / cell_length), 36)
        self.candidate_displacements = np.arange(-_REVERSE_CELL_COUNT, forward_cell_count) * cell_length
        cell_count = len(self.candidate_displacements) + _TEMPLATE_CELL_COUNT - 1
        self._forward_offsets = nearest_distance + np.arange(cell_count)[:, None] * cell_length
        self._lateral_offsets = np.linspace(-0.75, 0.75, 40) * (nearest_distance + 0.6)
        self._ground_maps: dict[int, np.ndarray] = {}  # by turn, in units of _TURN_RESOLUTION_RAD

    def match_sequence(self, paths: Sequence[str], rotate: bool) -> np.ndarray:
        """Return the match table of consecutive `paths`. Repeated and corrupt frames get a row of zeros."""
        table = np.zeros((len(paths), _FIRST_SCORE_COLUMN + len(self.candidate_displacements)))
        frames: list[np.ndarray] = []
        last_rows: list[int] = []  # the last row that shows each distinct frame
        for row, path in enumerate(paths):
            gray = read_grayscale(path, self._rig.frame_shape, rotate)
            if gray is None:
                continue
            frame = gray.astype(np.float32)
            if frames and cv2.norm(frame, frames[-1], cv2.NORM_L1) <= REPEATED_FRAME_THRESHOLD * frame.size:
                last_rows[-1] = row
            else:
                last_rows.append(row)
                frames.append(frame)
        # The second channel is the temporal difference, which cancels dirt, glare and the car's shadow.
        next_frames = frames[1:] + frames[-1:]
        images = [cv2.merge([frame, next_frame - frame]) for frame, next_frame in zip(frames, next_frames, strict=True)]
        horizons = [_compute_normalized_edges(_remap_image(frame, self._horizon_map), 1, 0) for frame in frames]
        for index, row in enumerate(last_rows[:-1]):
            turn_rad = self._estimate_turn(horizons[index], horizons[index + 1])
            search_area, template = self._warp_pair(images[index : index + 2], turn_rad)
            table[row, _DIFFERENCE_COLUMN] = compute_frame_difference(frames[index], frames[index + 1])
            table[row, _TURN_COLUMN] = turn_rad
            table[row, _FIRST_SCORE_COLUMN:] = _match_template(search_area, template)
        return table

    def match_sides(self, frame_pair: Sequence[np.ndarray], turn_rad: float) -> _SideMatch:
        """Match each half of the ground near the forward displacement that suits both halves best."""
        candidates = self.candidate_displacements
        search_area, template = self._warp_pair([frame.astype(np.float32) for frame in frame_pair], turn_rad)
        halves = zip(np.hsplit(search_area, 2), np.hsplit(template, 2), strict=True)
        scores = _sharpen_peaks(np.stack([_match_template(*half) for half in halves]))
        best_cell = np.where(candidates > 0.05, scores.sum(axis=0), _MASKED_SCORE).argmax()
        cells = np.arange(len(candidates))
        nearby_scores = np.where(np.abs(cells - best_cell) <= 3, scores, _MASKED_SCORE)
        left, right = np.interp(_refine_peaks(scores, nearby_scores.argmax(axis=1)), cells, candidates)
        return _SideMatch(
            score=nearby_scores.max(axis=1).min(),
            displacement_difference=right - left,
            turn_difference=turn_rad * self._lateral_offsets[-1],
            displacement=candidates[best_cell],
        )

    def _estimate_turn(self, first_horizon: np.ndarray, second_horizon: np.ndarray) -> float:
        margin = self._horizon_margin
        scores = _match_template(first_horizon, second_horizon[:, margin:-margin])[None]
        return float(_refine_peaks(scores, scores.argmax(axis=1))[0] - margin) * self._column_rad

    def _warp_pair(self, image_pair: Sequence[np.ndarray], turn_rad: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the first image's whole ground and the second image's near ground, with `turn_rad` compensated."""
        template_cells = np.s_[_REVERSE_CELL_COUNT : _REVERSE_CELL_COUNT + _TEMPLATE_CELL_COUNT]
        search_area = self._warp_to_ground(image_pair[0], turn_rad / 2)
        return search_area, self._warp_to_ground(image_pair[1], -turn_rad / 2)[template_cells]

    def _warp_to_ground(self, image: np.ndarray, turn_rad: float) -> np.ndarray:
        """Return the bird's-eye view rotated by `turn_rad`, as horizontal edges, since only those show displacement."""
        key = round(turn_rad / _TURN_RESOLUTION_RAD)
        if key not in self._ground_maps:
            sine = math.sin(key * _TURN_RESOLUTION_RAD)
            cosine = math.cos(key * _TURN_RESOLUTION_RAD)
            forward = self._forward_offsets + _PIVOT_DISTANCE
            lateral = self._lateral_offsets
            self._ground_maps[key] = self._project_directions(
                lateral * cosine + forward * sine, 1, forward * cosine - lateral * sine - _PIVOT_DISTANCE
            )
        return _compute_normalized_edges(cv2.blur(_remap_image(image, self._ground_maps[key]), (3, 1)), 0, 1)

    def _project_directions(self, right: np.ndarray, down: np.ndarray | float, ahead: np.ndarray) -> np.ndarray:
        """Return pixel coordinates in the downscaled frame."""
        pixels = self._rig.project_directions(right, down, ahead)
        return ((pixels + 0.5) / get_downscale_factor(self._rig.frame_shape) - 0.5).astype(np.float32)


def _compute_moving_average(values: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.blur(values[None], (_MOVING_AVERAGE_ROWS, 1))[0])


def _remap_image(image: np.ndarray, pixel_map: np.ndarray) -> np.ndarray:
    return cv2.remap(image, pixel_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _compute_normalized_edges(image: np.ndarray, x_order: int, y_order: int) -> np.ndarray:
    """Return a Sobel derivative divided by its local RMS, so that a bright line cannot dominate the floor texture."""
    edges = cv2.Sobel(image, cv2.CV_32F, x_order, y_order)
    return np.asarray(edges / (np.sqrt(np.abs(cv2.blur(edges * edges, (7, 7)))) + 1))


def _match_template(image: np.ndarray, template: np.ndarray) -> np.ndarray:
    return cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED).ravel()


def _sharpen_peaks(scores: np.ndarray) -> np.ndarray:
    """High-pass filter each row of `scores`, since a line along the road matches at nearly every displacement."""
    return np.asarray(scores - cv2.GaussianBlur(scores, (25, 1), 5))


def _suppress_implausible_scores(
    scores: np.ndarray, candidates: np.ndarray, frame_differences: np.ndarray, turns_rad: np.ndarray
) -> np.ndarray:
    """Sharpen and normalize `scores`, and penalize the `candidates` that are too short for each row's turn."""
    scores = 2 * _sharpen_peaks(scores)
    scores /= np.abs(scores).max(axis=1, keepdims=True) + 0.15
    min_displacements = _MIN_TURN_RADIUS * np.abs(turns_rad)
    is_too_short = np.abs(candidates) < min_displacements[:, None]
    curve_rows = np.flatnonzero(min_displacements >= np.quantile(min_displacements, 0.85))
    if is_too_short[curve_rows, scores[curve_rows].argmax(axis=1)].mean() > 0.3:
        # A glossy floor reflects lamps, which barely move. Accept a low speed only where the image barely changes.
        is_slow = np.abs(candidates) < 2.5 * np.median(min_displacements[curve_rows])
        is_changing = frame_differences > _MAX_STATIONARY_DIFFERENCE * np.median(frame_differences)
        scores[is_slow & is_changing[:, None]] = 0
    exceeds_one_cell = min_displacements > candidates[1] - candidates[0]
    return np.where(is_too_short & exceeds_one_cell[:, None], -0.5, scores)


def _decode_viterbi(scores: np.ndarray) -> np.ndarray:
    """Return the column for each row that maximizes the total score minus the transition costs."""
    columns = np.arange(scores.shape[1])
    transition_costs = _TRANSITION_COST * np.abs(columns[:, None] - columns)
    totals = np.zeros(len(columns))
    backpointers = np.empty(scores.shape, np.int16)
    for row, row_scores in enumerate(scores):
        transition_totals = totals - transition_costs
        backpointers[row] = transition_totals.argmax(axis=1)
        totals = transition_totals[columns, backpointers[row]] + row_scores
    reversed_path = [totals.argmax()]
    for row_backpointers in backpointers[:0:-1]:
        reversed_path.append(row_backpointers[reversed_path[-1]])
    return np.array(reversed_path[::-1])


def _refine_peaks(scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the subpixel position of the peak at `columns` in each row, by parabolic interpolation."""
    columns = columns.clip(1, scores.shape[1] - 2)
    left, peak, right = (scores[np.arange(len(scores)), columns + shift] for shift in (-1, 0, 1))
    return np.asarray(columns + np.clip((right - left) / np.maximum(2 * (2 * peak - left - right), 1e-6), -0.5, 0.5))
