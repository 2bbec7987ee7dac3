"""Drawing steering on still images and on video frames."""

import numpy as np
import pytest

from cloning.driving.camera import UNITY_RIG
from cloning.driving.moment import Moment
from cloning.driving.path_overlay import compute_path_edges
from cloning.driving.vehicle import UNITY, Vehicle
from cloning.report import style
from cloning.report.steering_overlay import draw_steering
from cloning.report.video import VideoFrameRenderer, VideoOverlay
from tests.report.support import GRAY_FRAME


@pytest.mark.parametrize("rig", [UNITY_RIG, None])
@pytest.mark.parametrize("steering", [-0.4, 0.4])
def test_draw_steering_draws_path_and_gauge_on_steered_side(rig, steering):
    image = draw_steering(GRAY_FRAME, {style.MODEL_COLOR: steering}, Vehicle(rig))
    for region in image[:160], image[160:]:
        _, columns = np.nonzero((region == style.hex_to_rgb(style.MODEL_COLOR)).all(axis=2))
        assert (columns.mean() - 160) * np.sign(steering) > 15


def test_render_frame_draws_each_path_at_its_projected_position():
    moment = Moment(np.zeros((160, 320, 3), np.uint8), 0, 10, steering=0.4, human_steering=-0.4)
    image = VideoFrameRenderer(VideoOverlay(UNITY), moment.frame.shape).render_frame(moment)
    for steering, color in ((0.4, style.MODEL_COLOR), (-0.4, style.HUMAN_COLOR)):
        left_edge, _ = compute_path_edges(steering, UNITY)
        column, row = np.rint(2 * left_edge[-3] + 0.5).astype(int)
        np.testing.assert_allclose(image[row, column], style.hex_to_rgb(color), atol=25)
