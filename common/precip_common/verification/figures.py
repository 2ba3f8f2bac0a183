"""Radar pictures: panels of frames, and animations. Arrays are north-up; NaN is grey."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from PIL import Image

from precip_common.files import replacing
from precip_common.plots.colours import DPI, INK, LEVELS, RULE, literal, rain_colours, unit_label

PANELS = 4  # times in a row of `panels`


def panels(rows: Mapping[str, np.ndarray], titles: Sequence[str], units: str = "mm h-1") -> Figure:
    """One row of frames (time, y, x) for each name, one column for each title.

    Rows may differ in resolution: all are drawn over the first one's area. A shorter row leaves
    its last cells empty.
    """
    return _sheet(rows, titles, units)[0]


def lead_titles(times: np.ndarray, start: np.datetime64) -> list[str]:
    """Such as "+30 min", for each of `times`."""
    return [f"+{minutes:g} min" for minutes in (times - start) / np.timedelta64(1, "m")]


def panel_leads(count: int) -> np.ndarray:
    """Up to `PANELS` evenly spread indices, ending on the last."""
    return np.unique(np.ceil(np.arange(1, PANELS + 1) * count / PANELS).astype(int)) - 1


def png(figure: Figure) -> bytes:
    """The figure as a PNG file's content."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def save(figure: Figure, path: str | Path) -> None:
    """Writes the whole picture or nothing, in the format that the suffix names."""
    with replacing(path) as partial:
        figure.savefig(partial, dpi=DPI)


def animate(
    frames: Mapping[str, np.ndarray], titles: Sequence[str], path: str | Path, units: str = "mm h-1"
) -> None:
    """A looping GIF of the sequences (time, y, x) side by side, with one title for each time.

    Only the frames and the title are drawn anew at each time. A sequence that ends early is grey
    from there on.
    """
    first = np.asarray(next(iter(frames.values())))[0]
    figure, images = _sheet({"": [first] * len(frames)}, list(frames), units, heading=0.3)
    title = Text(0.5, 1 - 0.2 / figure.get_figheight(), ha="center", va="center", size=12)
    figure.add_artist(title).set(color=INK, weight="bold")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    background, renderer = canvas.copy_from_bbox(figure.bbox), canvas.get_renderer()
    colours = ScalarMappable(*rain_colours(units)[::-1])
    pictures: list[Image.Image] = []
    for time, text in enumerate(titles):
        canvas.restore_region(background)
        for image, sequence in zip(images, frames.values(), strict=True):
            frame = sequence[time] if time < len(sequence) else np.full((1, 1), np.nan)
            image.set_data(_paint(frame, colours))
            image.draw(renderer)
        title.set_text(literal(text))
        title.draw(renderer)
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        pictures.append(picture.quantize(method=Image.Quantize.FASTOCTREE))
    with replacing(path) as partial:
        pictures[0].save(
            partial,
            "GIF",
            save_all=True,
            append_images=pictures[1:],
            duration=[300] * (len(pictures) - 1) + [1200],
            loop=0,
        )


def _paint(frame: np.ndarray, colours: ScalarMappable) -> np.ndarray:
    """RGBA bytes of a frame, thinned to about what a panel can show."""
    stride = -(-max(np.shape(frame)) // 1024)
    return colours.to_rgba(np.ma.masked_invalid(np.asarray(frame)[::stride, ::stride]), bytes=True)


def _sheet(
    rows: Mapping[str, np.ndarray | list[np.ndarray]],
    titles: Sequence[str],
    units: str,
    heading: float = 0.0,
) -> tuple[Figure, list[AxesImage]]:
    """Lays frames out in inches on a single Axes, which draws far faster than one Axes each."""
    columns = max(len(frames) for frames in rows.values())
    shape = np.shape(next(iter(rows.values()))[0])
    aspect = float(np.clip(shape[0] / shape[1], 1 / 8, 8))
    width = float(np.clip(11 / columns, 1.3, 4.4)) / max(aspect, 1) ** 0.5
    height, gap, top, bottom = width * aspect, 0.08, 0.36 + heading, 0.75
    left = 0.4 if any(rows) else gap
    size = max(left + columns * (width + gap), 5.0), top + len(rows) * (height + gap) + bottom
    figure = Figure(size, DPI)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    colours = ScalarMappable(*rain_colours(units)[::-1])
    images = []
    for row, (name, frames) in enumerate(rows.items()):
        y = top + row * (height + gap)
        axes.text(left - 0.16, y + height / 2, literal(name), rotation=90, ha="center", va="center")
        for column, frame in enumerate(frames):
            x = left + column * (width + gap)
            extent = x, x + width, y + height, y
            painted = _paint(frame, colours)
            images.append(
                axes.imshow(painted, extent=extent, aspect="auto", interpolation="nearest")
            )
            edge = 0.01  # outside the frame, so that an animation does not draw over it
            corner, sides = (x - edge, y - edge), (width + 2 * edge, height + 2 * edge)
            axes.add_artist(Rectangle(corner, *sides, fill=False, edgecolor=RULE, linewidth=0.6))
    for column, title in enumerate(titles):
        axes.text(
            left + column * (width + gap) + width / 2, top - 0.09, literal(title), ha="center"
        )
    for text in axes.texts:
        text.set_color(INK)
    axes.set(xlim=(0, size[0]), ylim=(size[1], 0))
    bar = min(size[0] - 0.8, 6.0) / size[0]
    scale = figure.add_axes(((1 - bar) / 2, 0.5 / size[1], bar, 0.12 / size[1]))
    figure.colorbar(
        colours, scale, orientation="horizontal", extend="both", ticks=LEVELS[units], format="%g"
    )
    scale.tick_params(labelsize=8, length=2, colors=INK)
    scale.set_xlabel(unit_label(units), size=9, labelpad=2, color=INK)
    return figure, images
