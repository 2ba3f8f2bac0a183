import numpy as np
import pytest
from matplotlib.colors import to_rgba
from PIL import Image, ImageSequence

from precip_common.plots.colours import MISSING
from precip_common.verification import figures


def centre(picture, colour):
    """The median row and column of a colour in a picture."""
    close = np.abs(np.asarray(picture.convert("RGB")) - np.multiply(colour[:3], 255)).max(-1) < 8
    return np.median(np.argwhere(close), axis=0)


@pytest.mark.parametrize(
    ("units", "dry", "wet"), [("mm h-1", 0, 5), ("dBZ", -10, 30), ("VIL", 3, 74)]
)
def test_dry_is_white_and_missing_is_grey(units, dry, wet):
    colours, norm = figures.rain_colours(units)
    painted = colours(norm(np.ma.masked_invalid([dry, np.nan, wet, 1e4])))
    np.testing.assert_allclose(painted[:2], [to_rgba("white"), to_rgba(MISSING)])
    assert len(np.unique(painted, axis=0)) == 4


def test_panels_put_north_up_and_take_any_text(tmp_path):
    frame = np.zeros((33, 50))
    frame[:16, :25], frame[16:, 25:] = 5, np.nan
    rows = {r"cost $\oops$": frame[None], "coarse": np.zeros((2, 3, 5))}
    figures.save(figures.panels(rows, ["$x^$", "b"], "mm h-1"), tmp_path / "a.png")
    colours, norm = figures.rain_colours("mm h-1")
    with Image.open(tmp_path / "a.png") as picture:
        assert (centre(picture, colours(norm(5))) + 100 < centre(picture, colours.get_bad())).all()


def test_the_animation_shows_each_time(tmp_path):
    frames = np.zeros((3, 9, 9))
    for time in range(3):
        frames[time, :, 3 * time : 3 * time + 3] = 5
    figures.animate({"a": frames, "b": frames[:1] * 0}, ["1", "$2^$", "3"], tmp_path / "a.gif")
    colours, norm = figures.rain_colours("mm h-1")
    with Image.open(tmp_path / "a.gif") as movie:
        columns = [centre(frame, colours(norm(5)))[1] for frame in ImageSequence.Iterator(movie)]
    assert len(columns) == 3
    assert (np.diff(columns) > 100).all()
