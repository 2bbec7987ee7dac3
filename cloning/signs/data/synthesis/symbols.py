"""The symbols on signs: extracted from photographs, rendered from text, or generated at random."""

import functools
import string
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

_FONT_FILES = ("DejaVuSans-Bold.ttf", "DejaVuSans.ttf", "cmss10.ttf", "")  # from matplotlib; "" is Pillow's default
_ICON_FONT_FILE = "DejaVuSans.ttf"
# Animals, tools, vehicles and similar. Snowflakes and plain arrows are omitted, because GTSRB has them.
_ICONS = "☂☃☎☕☘☠☢☣☭☮☯☹☺♘♞♜♟♣♨♪♫♻♿⚒⚓⚔⚖⚗⚘⚙⚜⚡✂✆✈✉✌✍✎✖✗❀❤❦➰☁☄☞☝⚛⚑⌂⌘∞≈≋⋈⊥╤⋀⋏Ψψλπ∩⇅⇄↶↷↯↺⤴🐭🐮🐱🐵"
# The range of the fraction of a GTSRB image that each plate's face covers. Outside it, the segmentation has failed.
_FACE_AREA_RANGES = {"ring": (0.2, 0.37), "warning": (0.1, 0.24), "blue": (0.42, 0.6)}


@dataclass(frozen=True, eq=False)
class Symbol:
    """A symbol's opacity, and its position on the face of a plate. The face is the area inside the plate's rim."""

    opacity: np.ndarray  # height x width x 3, from 0 to 1; a red symbol has 0 in the red channel
    center: tuple[float, float] = (0.5, 0.5)  # x and y, as fractions of the face
    size: tuple[float, float] = (0.7, 0.7)  # width and height, as fractions of the face

    def flip_horizontally(self) -> "Symbol":
        return replace(self, opacity=self.opacity[:, ::-1], center=(1 - self.center[0], self.center[1]))

    def rotate_quarter_turns(self, turn_count: int) -> "Symbol":
        return replace(self, opacity=np.rot90(self.opacity, turn_count))

    def prepend_mirror_image(self, other: "Symbol | None" = None) -> "Symbol":
        """Return this symbol with the mirror image of `other`, by default itself, on its left."""
        left_half = cv2.resize(np.ascontiguousarray((other or self).opacity), self.opacity.shape[1::-1])
        return Symbol(np.hstack([left_half[:, ::-1], self.opacity]))

    def fit_to_face(self, rng: np.random.Generator, triangular: bool) -> "Symbol":
        """Return this symbol with a random size and a position that fit a round or a triangular face."""
        height, width = self.opacity.shape[:2]
        diagonal = rng.uniform(0.55, 0.75) if triangular else rng.uniform(0.72, 0.95)
        size = np.array([width, height]) * diagonal / np.hypot(width, height)
        center_y = min(0.72, 0.94 - size[1] / 2) if triangular else 0.5
        return Symbol(self.opacity, (0.5, center_y), (size[0], size[1]))


def extract_symbol(image: np.ndarray, plate_kind: str) -> tuple[Symbol, np.ndarray] | None:
    """Return the symbol on a photographed sign and the mask of its face, or None if either cannot be segmented."""
    face_mask = _segment_face(image, plate_kind)
    if face_mask is None:
        return None
    is_inside = cv2.erode(face_mask, np.ones((5, 5), np.uint8)) > 0
    if plate_kind == "blue":  # white on blue has the most contrast in the red channel
        opacity = np.repeat(image[..., :1].astype(np.float32), 3, axis=2)
    else:
        face_color = np.percentile(image[is_inside], 80, axis=0).astype(np.float32)
        opacity = 1 - image.astype(np.float32) / (1 + face_color)
    transparent_level, opaque_level = np.percentile(opacity[is_inside, 1], [30, 97])
    opacity = (opacity - transparent_level) / (opaque_level - transparent_level + 1e-6)
    opacity = np.clip(opacity * 1.6 - 0.45, 0, 1).astype(np.float32) * is_inside[..., None]
    left, top, width, height = cv2.boundingRect((opacity[..., 1] > 0.3).view(np.uint8))
    face_left, face_top, face_width, face_height = cv2.boundingRect(face_mask)
    if min(width, height) < 3:
        return None
    center = ((left + width / 2 - face_left) / face_width, (top + height / 2 - face_top) / face_height)
    cropped_opacity = opacity[top : top + height, left : left + width].copy()
    return Symbol(cropped_opacity, center, (width / face_width, height / face_height)), face_mask


def render_text_symbol(rng: np.random.Generator, text: str) -> Symbol:
    """Render `text` in a random font, condensed as the lettering on road signs is."""
    glyphs = _render_text(text, _FONT_FILES[rng.integers(len(_FONT_FILES))], int(rng.integers(2)))
    width_scale = rng.uniform(0.6, 0.85) if len(text) > 1 else 1.0
    return Symbol(_convert_to_opacity(cv2.resize(glyphs, None, fx=width_scale, fy=1)))


def generate_unknown_symbol(rng: np.random.Generator) -> Symbol:
    """Return a symbol that no GTSRB sign has: a measurement, letters, an icon or random shapes."""
    selector = rng.random()
    if selector < 0.2:
        measurement = f"{rng.integers(2, 13)}{rng.choice(['t', 'm', '%', ',5t', '.8m'])}"
        letters = "".join(rng.choice(list(string.ascii_uppercase.replace("I", "")), rng.integers(1, 4)))
        return render_text_symbol(rng, measurement if selector < 0.12 else letters)
    if selector < 0.7:
        icon = _render_text(rng.choice(list(_ICONS)), _ICON_FONT_FILE, int(rng.integers(2)))
        return Symbol(_convert_to_opacity(icon[:, :: rng.choice([-1, 1])]))
    return Symbol(_convert_to_opacity(_draw_random_pictogram(rng)))


def _segment_face(image: np.ndarray, plate_kind: str) -> np.ndarray | None:
    """Return the convex hull of the white or blue component that covers most of the center, if it is plausible."""
    side = len(image)
    intensity = cv2.subtract(image[..., 2], image[..., 0]) if plate_kind == "blue" else image[..., 1]
    central_region = np.s_[side // 4 : side * 3 // 4, side // 4 : side * 3 // 4]
    threshold = cv2.threshold(intensity[central_region], 0, 1, cv2.THRESH_OTSU)[0]
    component_count, components = cv2.connectedComponents((intensity > threshold).view(np.uint8), connectivity=4)
    if component_count < 2:
        return None
    central_areas = np.bincount(components[central_region].ravel().astype(int), minlength=component_count)
    face_component = 1 + central_areas[1:].argmax()  # component 0 is the background
    face_mask = np.zeros((side, side), np.uint8)
    hull = cv2.convexHull(cv2.findNonZero((components == face_component).view(np.uint8)))
    cv2.fillConvexPoly(face_mask, hull, (1,))
    min_area, max_area = _FACE_AREA_RANGES[plate_kind]
    left, top, width, height = cv2.boundingRect(face_mask)
    is_centered = abs(left + width / 2 - side / 2) < side / 20 and min(left, top, side - top - height) > side / 20
    return face_mask if is_centered and min_area < face_mask.mean() < max_area else None


@functools.lru_cache(maxsize=2048)
def _render_text(text: str, font_file: str, stroke_width_px: int) -> np.ndarray:
    """Return a tightly cropped grayscale image of white text on black."""
    import matplotlib  # slow to import, and not needed for inference
    from PIL import Image, ImageDraw, ImageFont

    font_path = Path(matplotlib.get_data_path(), "fonts", "ttf", font_file)
    font = ImageFont.truetype(font_path, 48) if font_file else ImageFont.load_default(48)
    canvas = Image.new("L", (60 * len(text) + 20, 90))
    ImageDraw.Draw(canvas).text((10, 10), text, 255, font, stroke_width=stroke_width_px)
    return np.asarray(canvas.crop(canvas.getbbox()))


def _draw_random_pictogram(rng: np.random.Generator) -> np.ndarray:
    """Draw random lines, triangles and circles, sometimes with the mirror symmetry that many pictograms have."""
    canvas = np.zeros((48, 48), np.uint8)
    for _ in range(rng.integers(3, 7)):
        points = rng.integers(4, 44, (3, 2)).astype(np.int32)
        selector = rng.random()
        if selector < 0.55:
            cv2.line(canvas, points[0].tolist(), points[1].tolist(), (255,), int(rng.integers(2, 7)))
        elif selector < 0.75:
            cv2.fillConvexPoly(canvas, points, (255,))
        else:
            cv2.circle(canvas, points[0].tolist(), int(rng.integers(3, 9)), (255,), int(rng.choice([-1, 2])))
    return np.maximum(canvas, canvas[:, ::-1]) if rng.random() < 0.3 else canvas


def _convert_to_opacity(gray_image: np.ndarray) -> np.ndarray:
    return np.repeat(gray_image[..., None], 3, axis=2).astype(np.float32) / 255
