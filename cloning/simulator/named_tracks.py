"""The definitions of the `lake`, `hills` and `switchbacks` tracks."""

from cloning.simulator.route import ElevationWave, build_route
from cloning.simulator.track_spec import Band, Landscape, Lighting, Mound, Scatter, Section, Surface, Track


def _build_lake() -> Track:
    """Return a track with the length, minimum radius, cross-section and section order of Udacity's lake track."""
    corners = [
        (125, 0, 170), (245, 78, 130), (268, 222, 52), (78, 312, 26), (14, 218, 21),
        (-92, 256, 38), (-146, 124, 130), (-88, 0, 85),
    ]  # fmt: skip
    half_width_m = 4.75
    asphalt = Surface((128, 132, 120), 0.17)
    cobbles = Surface((200, 182, 162), 0.08, is_cobbled=True)
    edge_line = (Band(3.35, 3.78, (84, 84, 62), 0.12), Band(3.5, 3.63, (214, 200, 104), 0.1))

    def make_curb(color: tuple[int, int, int]) -> tuple[Band, ...]:
        joints = Band(half_width_m, 6.6, (color[0] - 10, color[1] - 10, color[2] - 10), height_m=0.1, dash_m=2.5)
        return (
            *edge_line,
            Band(half_width_m, 6.6, color, height_m=0.1),
            joints,
            Band(6.6, 7.0, (226, 212, 170), height_m=0.1),
        )

    sunny = make_curb((240, 234, 206))
    shady = make_curb((178, 184, 168))
    stripes = (Band(3.8, 4.95, (250, 238, 220)), Band(3.8, 4.95, (236, 98, 92), dash_m=0.3))
    sunny_curve = (*sunny, *stripes)
    shady_curve = (*make_curb((118, 142, 144)), *stripes)
    wall = (Band(half_width_m, 5.1, cobbles.color, 0.15), Band(5.1, 5.9, (6, 8, 10), height_m=0.85))
    dirt = (Band(4.1, 6, (212, 176, 128), 0.1, blur_m=0.5), Band(5.1, 8.3, (176, 126, 76), 0.1, blur_m=0.5))
    sections = (
        Section(0, asphalt, shady, sunny),
        Section(335, asphalt, shady_curve, sunny_curve),
        Section(415, asphalt, shady, sunny),
        Section(445, cobbles, wall, wall),
        Section(520, asphalt, shady, sunny),
        Section(548, asphalt, shady_curve, sunny_curve),
        Section(606, asphalt, sunny, dirt),
        Section(648, asphalt, sunny, shady),
        Section(660, asphalt, sunny_curve, shady_curve),
        Section(712, asphalt, sunny, shady),
        Section(750, asphalt, sunny_curve, shady_curve),
        Section(815, asphalt, sunny, dirt),
        Section(860, asphalt, shady, sunny),
    )
    landscape = Landscape(
        ground=((190, 168, 84), (186, 134, 80), (112, 112, 48)),
        rock=(196, 176, 132),
        relief_m=5.0,
        bank_m=22.0,
        scatters=(
            Scatter("pine", (56, 68, 40), 13.0, 400, 9, 110),
            Scatter("bush", (74, 88, 30), 1.2, 170, 4.5, 22),
            Scatter("boulder", (150, 146, 128), 2.6, 22, 9, 40),
        ),
        mounds=(
            Mound(130, -115, 95, -16), Mound(480, -40, 62, -14), Mound(480, 60, 66, -14), Mound(960, -75, 60, -12),
            Mound(60, 48, 45, 16), Mound(170, 46, 45, 19), Mound(275, 44, 38, 13), Mound(700, -42, 26, 9),
            Mound(890, 44, 42, 13), Mound(1020, 46, 48, 16),
        ),
        water=(146, 178, 206),
    )  # fmt: skip
    lighting = Lighting(
        (96, 124, 178), (190, 216, 236), sun_heading_deg=290, sun_elevation_deg=48, shadow_strength=0.42
    )
    return Track("lake", build_route(corners), half_width_m, sections, landscape, lighting, seed=1)


def _build_hills() -> Track:
    """Return a track with crests, dips, two hairpins, hard shadows and a dashed center line."""
    corners = [
        (95, 0, 45), (150, 62, 30), (228, 44, 16), (244, 84, 16), (168, 128, 24), (196, 205, 28),
        (118, 252, 22), (84, 150, 15), (46, 152, 15), (36, 246, 24), (-58, 226, 30), (-42, 140, 35),
        (-104, 76, 26), (-62, 0, 30),
    ]  # fmt: skip
    route = build_route(
        corners, [ElevationWave(2, 0.05, 0.4), ElevationWave(5, 0.05, 2.0), ElevationWave(11, 0.035, 4.4)]
    )
    half_width_m = 4.2
    white = (232, 232, 228)
    concrete = Surface((148, 143, 146), 0.05)
    lines = (Band(-0.1, 0.1, white, dash_m=3.0), Band(3.9, 4.12, white))
    verge = (*lines, Band(half_width_m, 4.9, (72, 70, 52), 0.2))
    barrier = (
        *verge,
        Band(5.0, 5.5, (176, 176, 170), height_m=0.6),
        Band(5.0, 5.5, (60, 60, 62), height_m=0.6, dash_m=1.5),
    )
    bands_by_section = [
        (0, verge, verge),
        (170, verge, barrier),
        (300, verge, verge),
        (570, barrier, verge),
        (680, verge, verge),
    ]
    landscape = Landscape(
        ground=((66, 92, 44), (92, 108, 52), (40, 62, 38)),
        rock=(88, 88, 76),
        relief_m=15.0,
        bank_m=13.0,
        scatters=(
            Scatter("palm", (72, 104, 44), 9.0, 110, 2.5, 25),
            Scatter("broadleaf", (44, 76, 38), 9.0, 260, 5, 80),
            Scatter("bush", (54, 92, 40), 1.5, 110, 2.5, 12),
            Scatter("post", (235, 235, 230), 1.1, 50, 1.5, 1.6),
        ),
    )
    lighting = Lighting(
        (58, 100, 176),
        (150, 182, 208),
        sun_heading_deg=235,
        sun_elevation_deg=33,
        shadow_strength=0.68,
        cloud_opacity=0.5,
        visibility_m=600,
    )
    sections = tuple(Section(from_m, concrete, left, right) for from_m, left, right in bands_by_section)
    return Track("hills", route, half_width_m, sections, landscape, lighting, seed=2)


def _build_switchbacks() -> Track:
    """Return a track modeled on Udacity's jungle.

    It has two lanes, near-full-lock hairpins, blind crests, dark shadows and limited grip.
    """
    corners = [
        (150, 0, 10), (152, 21, 10), (76, 36, 60), (14, 26, 10), (11, 47, 10), (84, 70, 60), (176, 58, 10),
        (181, 79, 10), (100, 108, 14), (112, 186, 12), (60, 204, 18), (42, 112, 10), (20, 114, 10), (14, 226, 10),
        (-8, 226, 10), (-22, 128, 16), (-70, 110, 12), (-54, 56, 50), (-72, 0, 11),
    ]  # fmt: skip
    route = build_route(
        corners, [ElevationWave(1, 0.04, 4.6), ElevationWave(7, 0.08, 1.0), ElevationWave(18, 0.08, 2.6)]
    )
    half_width_m = 4.5
    white = (236, 234, 230)
    concrete = Surface((170, 164, 162), 0.07)
    verge = (Band(-0.09, 0.09, white, dash_m=2.0), Band(4.1, 4.34, white))
    barrier = (
        *verge,
        Band(4.9, 5.4, (150, 156, 164), height_m=0.7),
        Band(4.9, 5.4, (44, 48, 56), height_m=0.7, dash_m=1),
    )
    bands_by_section = [
        (0, verge, verge), (85, verge, barrier), (150, verge, verge), (430, verge, barrier), (500, verge, verge),
        (740, barrier, verge), (810, verge, verge),
    ]  # fmt: skip
    landscape = Landscape(
        ground=((92, 116, 46), (118, 130, 62), (52, 74, 38)),
        rock=(104, 108, 78),
        relief_m=24.0,
        bank_m=11.0,
        scatters=(
            Scatter("palm", (84, 108, 40), 8.0, 170, 1.5, 16),
            Scatter("broadleaf", (44, 70, 36), 10.0, 240, 4, 70),
            Scatter("bush", (62, 92, 38), 1.3, 90, 2, 10),
            Scatter("post", (226, 228, 232), 2.4, 60, 0.9, 1.1),
        ),
    )
    lighting = Lighting(
        (62, 102, 180),
        (146, 178, 210),
        sun_heading_deg=115,
        sun_elevation_deg=44,
        shadow_strength=0.78,
        cloud_opacity=0.2,
        visibility_m=900,
    )
    sections = tuple(Section(from_m, concrete, left, right) for from_m, left, right in bands_by_section)
    return Track("switchbacks", route, half_width_m, sections, landscape, lighting, seed=3, grip_m_s2=4.0)


TRACK_BUILDERS = {"lake": _build_lake, "hills": _build_hills, "switchbacks": _build_switchbacks}
