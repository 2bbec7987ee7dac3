"""Synthesizes the view from a pose beside the recorded one, by reprojecting the ground plane."""

from functools import lru_cache

import cv2
import numpy as np

from cloning.augment.reprojection import reproject_image
from cloning.driving.camera import CameraRig, Lens, make_yaw_rotation
from cloning.files.images import read_rgb
from cloning.recordings.analysis.slopes import estimate_road_slope
from cloning.recordings.recording import Recording

# In camera heights. For a smaller lateral shift, the road's slope moves it by only a pixel or two.
_MIN_SHIFT_FOR_SLOPE = 0.2


class FrameReprojector:
    """Renders views of one row of a recording. Its images are decoded on first use."""

    def __init__(self, recording: Recording, rig: CameraRig, row: int) -> None:
        self._rig = rig
        self._image_paths = {camera: paths[row] for camera, paths in recording.images.items() if paths[row]}
        self._images: dict[str, np.ndarray] = {}
        self._slopes: dict[str, float] = {}

    @property
    def cameras(self) -> list[str]:
        return list(self._image_paths)

    def render_view(
        self, offset_m: float, heading_rad: float, camera: str | None = None, pixel_rows: range | None = None
    ) -> np.ndarray:
        """Return the view from `offset_m` right of the center camera, rotated right by `heading_rad`.

        `camera` is the source image, by default the nearest. With `pixel_rows`, the other rows are not reprojected.
        """
        rig = self._rig
        pixel_rows = pixel_rows or range(rig.height_px)
        camera = camera or min(self._image_paths, key=lambda name: abs(offset_m - rig.get_offset_m(name)))
        shift_m = offset_m - rig.get_offset_m(camera)
        image = self._load_image(camera)
        # The hood moves with the car, and its position in a side camera's image would leak the offset to the model.
        frame = (self._load_image("center") if pixel_rows.stop > rig.hood_row else image).copy()
        top = pixel_rows.start
        bottom = min(pixel_rows.stop, rig.hood_row)
        if top >= bottom or not (shift_m or heading_rad):
            frame[top:bottom] = image[top:bottom]
            return frame

        inverse_projection, output_lens = _crop_camera(rig, top)
        pixel_to_ray = make_yaw_rotation(heading_rad) @ inverse_projection
        needs_slope = camera != "center" and abs(shift_m) > _MIN_SHIFT_FOR_SLOPE * rig.height_m
        slope = self._estimate_slope(camera) if needs_slope else 0.0
        output_shape = (bottom - top, image.shape[1])
        # OpenCV resamples four channels twice as fast as three.
        road = cv2.cvtColor(image[: rig.hood_row], cv2.COLOR_RGB2RGBA)
        road = reproject_image(
            road, pixel_to_ray, rig.projection, output_shape, shift_m / rig.height_m, 0, slope, output_lens, rig.lens
        )
        cv2.cvtColor(road, cv2.COLOR_RGBA2RGB, dst=frame[top:bottom])
        return frame

    def _estimate_slope(self, camera: str) -> float:
        if camera not in self._slopes:
            center_image = self._load_image("center")
            self._slopes[camera] = estimate_road_slope(center_image, self._load_image(camera), self._rig, camera)
        return self._slopes[camera]

    def _load_image(self, camera: str) -> np.ndarray:
        if camera not in self._images:
            self._images[camera] = read_rgb(self._image_paths[camera])
        return self._images[camera]


@lru_cache(maxsize=64)
def _crop_camera(rig: CameraRig, top: int) -> tuple[np.ndarray, Lens]:
    """Return the inverse projection and the lens of an image that starts at pixel row `top`."""
    crop = np.array([[1.0, 0, 0], [0, 1, -top], [0, 0, 1]])
    return rig.inverse_projection @ np.linalg.inv(crop), rig.lens.apply_window(crop)
