"""Tracks each sign through a video, and classifies it by a weighted vote over the frames."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import override

import numpy as np

from cloning.signs.candidates import Candidate
from cloning.signs.prediction import Prediction, Sign

_MAX_GAP_S = 1.0  # the longest occlusion within a track, such as by a passing truck
_MAX_MATCH_COST = 1.8  # a displacement of about three sign heights, or under one if the class differs
_MIN_OBSERVATION_COUNT = 3
_MIN_TRACKED_PROBABILITY = 0.1  # most detections are clearly not signs, and are not tracked
_MAJORITY_PROBABILITY = 0.6
_MIN_STABLE_DURATION_S = 0.5
_MIN_LEGIBLE_HEIGHT_PX = 24


@dataclass(frozen=True, slots=True)
class TrackedSign(Sign):
    """A sign in a video. `box` is its position at `clearest_s`."""

    first_s: float
    last_s: float
    clearest_s: float

    @override
    def to_dict(self) -> dict[str, object]:
        return Sign.to_dict(self) | {"first_s": self.first_s, "last_s": self.last_s, "clearest_s": self.clearest_s}

    def format_time_range(self) -> str:
        """Return the first and last times, such as "0:00.8 to 0:01.5"."""
        times_s = np.round([self.first_s, self.last_s], 1)
        return " to ".join(f"{int(time_s // 60)}:{time_s % 60:04.1f}" for time_s in times_s)


@dataclass(frozen=True, slots=True)
class VideoPrediction(Prediction):
    """The result for a video. Its `signs` are `TrackedSign`s, in order of appearance."""

    thumbnails: tuple[bytes, ...] = field(default=(), repr=False)  # a JPEG of each sign at `clearest_s`


@dataclass(eq=False)
class SignTrack:
    """The observations of one physical sign, with their times."""

    times_s: list[float] = field(default_factory=list)
    observations: list[Candidate] = field(default_factory=list)

    @property
    def clearest_index(self) -> int:
        """The index of the observation with the highest voting weight."""
        return int(self._compute_weights().argmax())

    def aggregate_observations(self) -> Candidate:
        """Return the clearest observation, with the weighted mean probabilities of all of them.

        If one class has a clear majority, the observations of other classes are excluded from the mean.
        """
        probabilities = np.array([observation.probabilities for observation in self.observations])
        weights = self._compute_weights()
        mean = np.average(probabilities, 0, weights)
        if mean.max() >= _MAJORITY_PROBABILITY:
            mean = np.average(probabilities, 0, weights * (probabilities.argmax(axis=1) == mean.argmax()))
        return self.observations[self.clearest_index]._replace(probabilities=mean)

    def estimate_box(self, time_s: float) -> np.ndarray:
        """Interpolate the box at `time_s`. After the last observation, extrapolate from the last four."""
        end_index = min(bisect_left(self.times_s, time_s), len(self.times_s) - 1)
        start_index = max(0, end_index - (1 if time_s <= self.times_s[-1] else 3))
        interval_s = self.times_s[end_index] - self.times_s[start_index]
        fraction = (time_s - self.times_s[start_index]) / (interval_s or np.inf)
        start_box = self.observations[start_index].box
        return start_box + fraction * (self.observations[end_index].box - start_box)

    def _compute_weights(self) -> np.ndarray:
        """Weight each observation by its detection score, its squared height up to 64 px, and its confidence.

        One close, sharp observation therefore outweighs many distant ones.
        """
        return np.array(
            [
                observation.score * min(observation.height_px, 64) ** 2 * (0.2 + observation.probabilities.max())
                for observation in self.observations
            ]
        )


def track_signs(frames: Iterable[tuple[float, Sequence[Candidate]]]) -> list[SignTrack]:
    """Return the confidently classified tracks in order of appearance, from each frame's time and candidates."""
    active_tracks: list[SignTrack] = []
    finished_tracks: list[SignTrack] = []
    frame_count = 0
    for time_s, candidates in frames:
        frame_count += 1
        expired_tracks = [track for track in active_tracks if time_s - track.times_s[-1] > _MAX_GAP_S]
        finished_tracks += _select_confident_tracks(expired_tracks, _MIN_OBSERVATION_COUNT)
        active_tracks = [track for track in active_tracks if track not in expired_tracks]
        plausible = [candidate for candidate in candidates if candidate.probabilities.max() >= _MIN_TRACKED_PROBABILITY]
        for track, candidate in zip(_assign_tracks(active_tracks, plausible, time_s), plausible, strict=True):
            if not track.observations:
                active_tracks.append(track)
            track.times_s.append(time_s)
            track.observations.append(candidate)
    finished_tracks += _select_confident_tracks(active_tracks, min(frame_count, _MIN_OBSERVATION_COUNT))
    return sorted(finished_tracks, key=lambda track: (track.times_s[0], track.observations[0].box[0]))


def _assign_tracks(tracks: Sequence[SignTrack], candidates: Sequence[Candidate], time_s: float) -> list[SignTrack]:
    """Return a track for each candidate, matched greedily by cost. An unmatched candidate gets a new, empty track."""
    pairs = sorted(
        (_compute_match_cost(track, candidate, time_s), track_index, candidate_index)
        for track_index, track in enumerate(tracks)
        for candidate_index, candidate in enumerate(candidates)
    )
    matches: dict[int, int] = {}  # track index by candidate index
    for cost, track_index, candidate_index in pairs:
        if cost < _MAX_MATCH_COST and candidate_index not in matches and track_index not in matches.values():
            matches[candidate_index] = track_index
    return [tracks[matches[index]] if index in matches else SignTrack() for index in range(len(candidates))]


def _compute_match_cost(track: SignTrack, candidate: Candidate, time_s: float) -> float:
    """Return the cost of appending `candidate` to `track`, from the changes in position, size and class."""
    previous = track.observations[-1]
    heights = np.array([candidate.height_px, previous.height_px])
    reference_boxes = (track.estimate_box(time_s), previous.box)
    center_offsets = [(box - candidate.box).reshape(2, 2).mean(axis=0) for box in reference_boxes]
    distance = min(np.hypot(*offset) for offset in center_offsets) / heights.mean()
    # Class similarity separates signs on one pole, and allows a larger displacement for a sign of the same class.
    recent_probabilities = np.mean([observation.probabilities for observation in track.observations[-8:]], axis=0)
    similarity = np.minimum(recent_probabilities, candidate.probabilities).sum()
    # Without this term, a track started by a duplicate detection could take over from the established one.
    short_track_penalty = 0.5 / len(track.observations)
    return float(distance * (2.5 - 2 * similarity) + 1.5 * abs(np.log(heights[0] / heights[1])) + short_track_penalty)


def _select_confident_tracks(tracks: Iterable[SignTrack], min_observation_count: int) -> list[SignTrack]:
    """Split `tracks` at class changes, and keep the segments with `min_observation_count` confident observations."""
    return [
        segment
        for track in tracks
        for segment in _split_at_class_changes(track)
        if segment.aggregate_observations().is_confident
        and sum(observation.is_confident for observation in segment.observations) >= min_observation_count
    ]


def _split_at_class_changes(track: SignTrack) -> Iterator[SignTrack]:
    """Split `track` where one stable class follows another, as when two signs are held up in the same position."""
    legible_indexes = [
        index
        for index, observation in enumerate(track.observations)
        if observation.is_confident and observation.height_px >= _MIN_LEGIBLE_HEIGHT_PX
    ]
    split_indexes = []
    stable_class_id = None
    for class_id, group in groupby(legible_indexes, lambda index: track.observations[index].class_id):
        indexes = list(group)
        if track.times_s[indexes[-1]] - track.times_s[indexes[0]] >= _MIN_STABLE_DURATION_S:
            if stable_class_id not in (None, class_id):
                split_indexes.append(indexes[0])
            stable_class_id = class_id
    for start, end in pairwise([0, *split_indexes, len(track.observations)]):
        yield SignTrack(track.times_s[start:end], track.observations[start:end])
