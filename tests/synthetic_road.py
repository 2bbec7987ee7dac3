"""Small synthetic recordings, rendered by point projection so that they share no code with the warps under test."""

import cv2
import numpy as np

from cloning.driving.camera import CAMERAS, UNITY_RIG
from cloning.driving.vehicle import UNITY

HALF_WIDTH_M = 3.5


def render_road_frame(offset_m=0.0, heading_rad=0.0, curvature=0.0, rig=UNITY_RIG):
    """Render a gray road on grass. Positive `offset_m` and `heading_rad` move and turn the camera to the right."""
    forward_m = np.geomspace(1.5, 30, 60)
    cos_heading = np.cos(heading_rad)
    sin_heading = np.sin(heading_rad)
    edges = []
    for edge_m in (-HALF_WIDTH_M, HALF_WIDTH_M):
        lateral_m = edge_m + curvature * forward_m**2 / 2 - offset_m
        camera_lateral_m = cos_heading * lateral_m - sin_heading * forward_m
        camera_forward_m = sin_heading * lateral_m + cos_heading * forward_m
        edges.append(rig.project_ground_points(camera_lateral_m, camera_forward_m))
    frame = cv2.merge([np.full(rig.frame_shape, level, np.uint8) for level in (40, 120, 40)])
    outline = np.round(np.concatenate([edges[0], edges[1][::-1]]) * 16).astype(np.int32)
    return cv2.fillPoly(frame, [outline], (200, 200, 200), cv2.LINE_AA, 4)


def write_recording(directory, row_count=120, speed_mph=20.0, cameras=CAMERAS, steering=None, minute=0, lane_m=0.0):
    """Write a 10 Hz recording of a winding road in Unity's format. `minute` varies the clock and the frames."""
    (directory / "IMG").mkdir(parents=True)
    curvatures = 0.02 * np.sin(np.arange(row_count) / 12) + 0.0001 * minute
    lines = []
    for row, curvature in enumerate(curvatures):
        timestamp = f"2020_01_01_00_{minute + row // 600:02}_{row // 10 % 60:02}_{row % 10}00"
        names = [f"IMG/{camera}_{timestamp}.jpg" if camera in cameras else "" for camera in CAMERAS]
        for camera, name in zip(CAMERAS, names, strict=True):
            if name:
                frame = render_road_frame(lane_m + UNITY_RIG.get_offset_m(camera), curvature=curvature)
                _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
                (directory / name).write_bytes(jpeg.tobytes())
        command = UNITY.curvature_to_steering(curvature) if steering is None else steering[row]
        lines.append(f"{','.join(names)},{command:.6f},0.5,0,{speed_mph}\n")
    (directory / "driving_log.csv").write_text("".join(lines))
    return directory


class LanePilot:
    """A pilot that steers toward the road center in one image row, offset to the right by `aim_px`."""

    def __init__(self, aim_px=0):
        self.aim_px = aim_px

    def steer(self, frame, speed_mph):
        road_columns = np.flatnonzero(frame[82, :, 0] > 120)
        return float(road_columns.mean() + self.aim_px - 158) / 110 if len(road_columns) else 0.0

    def reset(self):
        pass
