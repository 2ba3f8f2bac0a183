"""One map as pixels: the ground, a frame of rain on it, and lines and names over both.

Pillow draws the ground and the lines once for a size. A frame then costs a few milliseconds.
"""

import functools
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont

from precip_common.plots.colours import INK, RULE, Scale
from precip_common.plots.geography import Geography, Label

LAND, WATER = "#fcfbf7", "#e9eef1"
STROKES = {  # colour and width in pixels
    "states": ("#8b8f98", 0.6),
    "lakes": ("#66788a", 0.6),
    "land": ("#3d4b5a", 0.8),
    "borders": ("#3b3440", 1.0),
    "overlay": ("#1b7a4b", 1.2),
    "places": ("#111111", 1.4),
}
_FINE = 3  # Pillow's lines have no antialiasing, so they are drawn larger and reduced
APART = 46  # pixels from any larger town, for a town to be named


@functools.cache
def font(size: float, bold: bool = False) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, which comes with matplotlib."""
    path = Path(matplotlib.get_data_path(), "fonts/ttf", f"DejaVuSans{'-Bold' * bold}.ttf")
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def hatching(size: tuple[int, int]) -> Image.Image:
    """The veil over rain that would come from outside the radars' coverage."""
    diagonal = np.add.outer(np.arange(size[1]), np.arange(size[0])) % 7 == 0
    colours = np.array([(255, 255, 255, 70), (70, 78, 90, 130)], np.uint8)
    return Image.fromarray(colours[diagonal.astype(int)])


class BaseMap:
    """A `Geography` at one size (width, height)."""

    def __init__(self, geography: Geography, size: tuple[int, int]) -> None:
        self.geography, self.size, self._hatching = geography, size, hatching(size)
        self.under, self.over = self._ground(), self._lines()
        draw = ImageDraw.Draw(self.over)
        self._name(draw, [self._scale_bar(draw)] if geography.credit else self._axes(draw))
        draw.rectangle((0, 0, size[0] - 1, size[1] - 1), outline=RULE)

    def paint(self, codes: np.ndarray, scale: Scale, veil: np.ndarray | None = None) -> Image.Image:
        """The map with a frame's `codes` (y, x), hatched where `veil` is not 0."""
        frame = Image.fromarray(codes).resize(self.size, Image.Resampling.NEAREST)
        frame.putpalette(scale.palette.tobytes(), "RGBA")
        picture = Image.alpha_composite(self.under, frame.convert("RGBA"))
        if veil is not None and veil.any():
            mask = Image.fromarray(veil > 0).resize(self.size, Image.Resampling.NEAREST)
            picture.paste(Image.alpha_composite(picture, self._hatching), mask=mask)
        return Image.alpha_composite(picture, self.over)

    def _points(self, kind: str, fine: int = 1) -> Iterator[list[float]]:
        for line in self.geography.lines.get(kind, ()):
            yield (line * self.size * fine).ravel().tolist()

    def _ground(self) -> Image.Image:
        picture = Image.new("RGBA", self.size, WATER if self.geography.credit else LAND)
        draw = ImageDraw.Draw(picture)
        for kind, colour in (("land", LAND), ("lakes", WATER)):
            for points in self._points(kind):
                draw.polygon(points, colour)
        return picture

    def _lines(self) -> Image.Image:
        if not any(self.geography.lines.values()):
            return Image.new("RGBA", self.size)
        picture = Image.new("RGBA", (_FINE * self.size[0], _FINE * self.size[1]))
        draw = ImageDraw.Draw(picture)
        for kind, (colour, width) in STROKES.items():
            for points in self._points(kind, _FINE):
                draw.line(points, colour, round(width * _FINE))
        return picture.reduce(_FINE)

    def _scale_bar(self, draw: ImageDraw.ImageDraw) -> tuple[float, ...]:
        per_km, y = self.size[0] / self.geography.size[0], self.size[1] - 12
        km = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, self.geography.size[0] * 0.6)[1]
        end = 12 + round(km * per_km)
        draw.line([(12, y - 4), (12, y), (end, y), (end, y - 4)], "white", 4)
        draw.line([(12, y - 4), (12, y), (end, y), (end, y - 4)], INK, 2)
        _write(draw, (end + 6, y + 2), f"{km:g} km", "ls")
        return 0, y - 14, end + 60, self.size[1]

    def _axes(self, draw: ImageDraw.ImageDraw) -> list[tuple[float, ...]]:
        """Ticks in km along the south and the west edge."""
        height = self.size[1]
        for axis, pixels in enumerate(self.size):
            start, km = self.geography.origin[axis], self.geography.size[axis]
            ticks = MaxNLocator(max(pixels // 90, 1), steps=[1, 2, 5, 10])
            for tick in ticks.tick_values(start, start + km):
                at, text = (tick - start) / km * pixels, f"{tick:g} km"
                if not 30 < at < pixels - 30:
                    continue
                if axis:
                    draw.line((0, height - at, 6, height - at), INK)
                    _write(draw, (9, height - at), text, "lm")
                else:
                    draw.line((at, height - 7, at, height), INK)
                    _write(draw, (at, height - 10), text, "ms")
        return []

    def _name(self, draw: ImageDraw.ImageDraw, taken: list[tuple[float, ...]]) -> None:
        """The user's places, then each town that is the largest around."""

        def name(text: str, at: complex, bold: bool) -> bool:
            text, x, y = text[:32].replace("\n", " "), at.real, at.imag
            length = font(11, bold).getlength(text)
            for left in (x + 6, x - 6 - length):
                box = min(left, x - 4), y - 8, max(left + length, x + 4), y + 8
                fits = min(box[:2]) > 1 and box[2] < self.size[0] and box[3] < self.size[1]
                if fits and not any(_overlap(box, other) for other in taken):
                    _write(draw, (left, y), text, "lm", bold)
                    taken.append(box)
                    return True
            return False

        for label in self.geography.marks:
            name(label.name, at := self._place(label), True)
            draw.regular_polygon((at.real, at.imag, 5), 4, 45, INK, "white")
        towns = np.array([self._place(label) for label in self.geography.towns])
        for index, (label, at) in enumerate(zip(self.geography.towns, towns, strict=True)):
            if (np.abs(towns[:index] - at) > APART).all() and name(label.name, at, False):
                draw.circle((at.real, at.imag), 2.5, INK, "white")

    def _place(self, label: Label) -> complex:
        return complex(label.x * self.size[0], label.y * self.size[1])


def _overlap(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def _write(
    draw: ImageDraw.ImageDraw, at: tuple[float, float], text: str, anchor: str, bold: bool = False
) -> None:
    """With a white rim, to be read over any colour."""
    at = round(at[0]), round(at[1])
    draw.text(at, text, INK, font(11, bold), anchor, stroke_width=1.4, stroke_fill="#ffffffd8")
