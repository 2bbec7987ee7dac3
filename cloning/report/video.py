"""Renders the moments of a rollout as video frames, and writes them as an MP4 file that browsers can play."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cloning.augment.geometry import FRACTION_BITS, to_fixed_point
from cloning.driving.camera import CameraRig
from cloning.driving.moment import Moment
from cloning.driving.path_overlay import compute_path_edges
from cloning.driving.vehicle import Vehicle
from cloning.files.video import VideoWriter, write_video
from cloning.report import style

type _Rgb = tuple[int, int, int]

_VIDEO_WIDTH_PX = 640
_MAX_VIEW_HEIGHT_PX = 480
_PANEL_HEIGHT_PX = 56
_MAP_SIZE_PX = 84
_MAP_MARGIN_PX = 8
_MAP_POINT_COUNT = 100
_GAUGE_CENTER_PX = 230
_GAUGE_HALF_WIDTH_PX = 140
_ALERT_DURATION_S = 1.0
_FONT_SCALE = 0.5
_MAX_SALIENCY_OPACITY = 0.85
_SALIENCY_RGB = (120, 255, 150)  # distinct from the paths and from anything on a road
_PANEL_RGB = style.hex_to_rgb(style.TEXT_COLOR)
_PRIMARY_TEXT_RGB = style.hex_to_rgb(style.SURFACE_COLOR)
_SECONDARY_TEXT_RGB = style.hex_to_rgb(style.BORDER_COLOR)
_MUTED_RGB = style.hex_to_rgb(style.MUTED_COLOR)
_HUMAN_RGB = style.hex_to_rgb(style.HUMAN_COLOR)
_MODEL_RGB = style.hex_to_rgb(style.MODEL_COLOR)
_ALERT_RGB = style.hex_to_rgb(style.BAD_COLOR)


@dataclass(frozen=True, eq=False)
class VideoOverlay:
    """What to draw in addition to the values of each `Moment`."""

    vehicle: Vehicle  # paths are drawn only if its camera geometry is known
    reference_label: str = "human"  # for `Moment.human_steering`
    failure_label: str = "intervention"  # for `Moment.failed`
    compute_saliency: Callable[[np.ndarray], np.ndarray] | None = None
    route_m: np.ndarray | None = None  # the points of the minimap
    takeover_rows: frozenset[int] = frozenset()


class _SteeringSignal(NamedTuple):
    label: str
    steering: float
    color: _Rgb


class VideoFrameRenderer:
    """Renders the camera view, with paths and saliency, above a panel of gauges. It also counts the failures."""

    def __init__(self, overlay: VideoOverlay, frame_shape: tuple[int, ...]) -> None:
        height, width = frame_shape[:2]
        self._overlay = overlay
        self._scale = min(_VIDEO_WIDTH_PX / width, _MAX_VIEW_HEIGHT_PX / height)
        self._view_width = max(1, round(width * self._scale))
        self._view_height = max(2, round(height * self._scale / 2) * 2)  # H.264 requires even dimensions
        self._background = np.full((self._view_height + _PANEL_HEIGHT_PX, _VIDEO_WIDTH_PX, 3), _PANEL_RGB, np.uint8)
        self._saliency_fill = np.full((height, width, 3), _SALIENCY_RGB, np.uint8)
        self._failure_count = 0
        self._last_failure_time_s = -np.inf

    def render_frame(self, moment: Moment) -> np.ndarray:
        """Return an RGB image, which has the same size for every moment."""
        canvas = self._background.copy()
        left = (_VIDEO_WIDTH_PX - self._view_width) // 2
        view = canvas[: self._view_height, left : left + self._view_width]
        cv2.resize(self._blend_saliency(moment.frame), (self._view_width, self._view_height), dst=view)

        signals = self._list_steering_signals(moment)
        rig = self._overlay.vehicle.rig
        for index, signal in enumerate(signals):
            if rig:
                self._draw_path(view, rig, signal, is_topmost=index == len(signals) - 1)
            _draw_gauge(canvas, self._view_height + 18 + 21 * index, signal)
        if self._overlay.route_m is not None and moment.position_m:
            _draw_minimap(view, self._overlay.route_m, moment.position_m)
        self._draw_telemetry(canvas, moment)
        self._draw_failures(canvas, moment)
        return canvas

    def _blend_saliency(self, frame: np.ndarray) -> np.ndarray:
        if not self._overlay.compute_saliency:
            return frame
        opacity = _MAX_SALIENCY_OPACITY * self._overlay.compute_saliency(frame).astype(np.float32)
        return cv2.blendLinear(frame, self._saliency_fill, 1 - opacity, opacity)

    def _list_steering_signals(self, moment: Moment) -> list[_SteeringSignal]:
        signals = []
        if moment.human_steering is not None:
            signals.append(_SteeringSignal(self._overlay.reference_label, moment.human_steering, _HUMAN_RGB))
        if moment.steering is not None:
            signals.append(_SteeringSignal("model", moment.steering, _MODEL_RGB))
        return signals

    def _draw_path(self, view: np.ndarray, rig: CameraRig, signal: _SteeringSignal, is_topmost: bool) -> None:
        """Draw a filled path if `is_topmost`, and otherwise thicker edges, which stay visible under an equal path."""
        road = view[: round(rig.hood_row * self._scale)]
        edges = compute_path_edges(signal.steering, self._overlay.vehicle)
        left_edge, right_edge = (to_fixed_point((edge + 0.5) * self._scale - 0.5) for edge in edges)
        if is_topmost:
            polygon = np.concatenate([left_edge, right_edge[::-1]])
            filled_road = cv2.fillPoly(road.copy(), [polygon], signal.color, shift=FRACTION_BITS)
            cv2.addWeighted(road, 0.86, filled_road, 0.14, 0, dst=road)
        thickness = 2 if is_topmost else 4
        cv2.polylines(road, [left_edge, right_edge], False, signal.color, thickness, cv2.LINE_AA, FRACTION_BITS)

    def _draw_telemetry(self, canvas: np.ndarray, moment: Moment) -> None:
        """Draw the time, the speed and the row number."""
        panel_top = self._view_height
        minutes, seconds = divmod(int(moment.time_s), 60)
        _draw_text(canvas, f"{minutes}:{seconds:02d}", (_VIDEO_WIDTH_PX - 60, panel_top + 23), _SECONDARY_TEXT_RGB)
        if moment.speed_mph is not None:
            _draw_text(canvas, f"{moment.speed_mph:.1f} mph", (_VIDEO_WIDTH_PX - 172, panel_top + 23))
        if moment.row is None:
            return
        is_takeover = moment.row in self._overlay.takeover_rows
        text = f"row {moment.row}{', takeover' if is_takeover else ''}"
        (text_width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, _FONT_SCALE, 1)
        left = _VIDEO_WIDTH_PX - 16 - text_width
        color = _HUMAN_RGB if is_takeover else _PANEL_RGB
        cv2.rectangle(canvas, (left - 8, panel_top - 24), (_VIDEO_WIDTH_PX, panel_top - 1), color, cv2.FILLED)
        _draw_text(canvas, text, (left, panel_top - 7))

    def _draw_failures(self, canvas: np.ndarray, moment: Moment) -> None:
        """Update and draw the failure count, with a red border for `_ALERT_DURATION_S` after each failure."""
        panel_top = self._view_height
        label = self._overlay.failure_label
        if moment.failed:
            self._failure_count += 1
            self._last_failure_time_s = moment.time_s
        if self._failure_count:
            text = f"{self._failure_count} {label}{'s' if self._failure_count > 1 else ''}"
            _draw_text(canvas, text, (_VIDEO_WIDTH_PX - 172, panel_top + 44), _SECONDARY_TEXT_RGB)
        if moment.time_s - self._last_failure_time_s < _ALERT_DURATION_S:
            cv2.rectangle(canvas, (0, 0), (_VIDEO_WIDTH_PX - 1, panel_top - 1), _ALERT_RGB, 6)
            cv2.rectangle(canvas, (0, 0), (150, 28), _ALERT_RGB, cv2.FILLED)
            _draw_text(canvas, label.upper(), (12, 20))


class VideoCallback:
    """A `MomentCallback` that writes one video frame for each moment."""

    def __init__(self, writer: VideoWriter, overlay: VideoOverlay) -> None:
        self._writer = writer
        self._overlay = overlay
        self._renderer: VideoFrameRenderer | None = None

    def __call__(self, moment: Moment) -> None:
        if self._renderer is None:
            self._renderer = VideoFrameRenderer(self._overlay, moment.frame.shape)
        self._writer.write_frame(self._renderer.render_frame(moment))


@contextmanager
def open_video(path: Path, fps: float, overlay: VideoOverlay, keep_previous: bool = False) -> Iterator[VideoCallback]:
    """Yield a callback that appends frames to the video at `path`."""
    with write_video(path, fps, keep_previous) as writer:
        yield VideoCallback(writer, overlay)


def _draw_gauge(canvas: np.ndarray, y: int, signal: _SteeringSignal) -> None:
    left = _GAUGE_CENTER_PX - _GAUGE_HALF_WIDTH_PX
    right = _GAUGE_CENTER_PX + _GAUGE_HALF_WIDTH_PX
    end_x = _GAUGE_CENTER_PX + round(_GAUGE_HALF_WIDTH_PX * min(max(signal.steering, -1.0), 1.0))
    _draw_text(canvas, signal.label, (14, y + 5), _SECONDARY_TEXT_RGB)
    cv2.rectangle(canvas, (left, y - 1), (right, y + 1), _MUTED_RGB, cv2.FILLED)
    cv2.rectangle(canvas, (_GAUGE_CENTER_PX, y - 5), (end_x, y + 5), signal.color, cv2.FILLED)
    cv2.line(canvas, (_GAUGE_CENTER_PX, y - 7), (_GAUGE_CENTER_PX, y + 7), _PRIMARY_TEXT_RGB)
    _draw_text(canvas, f"{signal.steering:+z.2f}", (right + 12, y + 5))


def _draw_minimap(view: np.ndarray, route_m: np.ndarray, position_m: tuple[float, float]) -> None:
    """Draw the route and the car's position in the top right corner of `view`."""
    route_m = route_m[:: max(1, len(route_m) // _MAP_POINT_COUNT)]
    min_corner_m = route_m.min(axis=0)
    max_corner_m = route_m.max(axis=0)
    scale = np.array([1, -1]) * (_MAP_SIZE_PX - 2 * _MAP_MARGIN_PX) / (max_corner_m - min_corner_m).max()
    centered_points_m = np.vstack([route_m, position_m]) - (min_corner_m + max_corner_m) / 2
    points = to_fixed_point(centered_points_m * scale + _MAP_SIZE_PX / 2)
    minimap = view[_MAP_MARGIN_PX : _MAP_MARGIN_PX + _MAP_SIZE_PX, -_MAP_MARGIN_PX - _MAP_SIZE_PX : -_MAP_MARGIN_PX]
    minimap //= 2
    cv2.polylines(minimap, [points[:-1]], True, _SECONDARY_TEXT_RGB, 1, cv2.LINE_AA, FRACTION_BITS)
    cv2.circle(minimap, points[-1].tolist(), 4 << FRACTION_BITS, _MODEL_RGB, cv2.FILLED, cv2.LINE_AA, FRACTION_BITS)


def _draw_text(canvas: np.ndarray, text: str, origin: tuple[int, int], color: _Rgb = _PRIMARY_TEXT_RGB) -> None:
    cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, _FONT_SCALE, color, 1, cv2.LINE_AA)
