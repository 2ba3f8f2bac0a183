"""The page in a real browser: Chromium from the PATH, or the one that PRECIP_TEST_BROWSER names."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from precip_common import write_netcdf
from precip_common.plots import viewer

QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
COLOUR = """([x, y]) => {
    const map = document.getElementById("map");
    return [...map.getContext("2d").getImageData(x * map.width, y * map.height, 1, 1).data];
}"""


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    names = os.environ.get("PRECIP_TEST_BROWSER", "chromium"), "chromium-browser", "google-chrome"
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=QUIET.split())
        yield browser.new_page(viewport={"width": 360, "height": 700})
        browser.close()


def test_it_plays_switches_and_shows_a_plume_on_a_phone(precip, inputs, radar, page):
    write_netcdf(radar([-3, -1, 0]), "rain.nc")
    precip("nowcast rain.nc --totals 10 --places towns.csv")
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(url := Path("forecast.html").resolve().as_uri())
    page.wait_for_selector("body[data-ready]")
    text, press = page.text_content, page.keyboard.press

    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert "11:50" in text("#notes") and "Far" in text("#notes")
    assert text("#what") == "Latest radar" and "12:00 UTC" in text("#when")
    assert text("#where") == "Wet" and "75 %" in text("#chances")
    band, ahead = ([column / 80, 13 / 60] for column in (25, 41.5))
    assert page.evaluate(COLOUR, band) == [251, 161, 39, 255] != page.evaluate(COLOUR, ahead)
    for hidden in ("true", "false"):  # a map that had no size comes back
        page.evaluate(f"document.body.hidden = {hidden}")
        press("ArrowRight")
    assert text("#what") == "Best estimate +10 min"
    assert page.evaluate(COLOUR, ahead) == page.evaluate(COLOUR, band)
    press("2")
    press("ArrowDown")
    assert text("#what") == "Member 1 +10 min"
    press("4")
    assert text("#what") == "Chance of 10 mm or more"
    press("1")
    press("Space")
    page.wait_for_selector("#what:not(:text('+10 min'))")
    press("Space")

    size = page.locator("#map").bounding_box()
    page.click("#map", position={"x": size["width"] * 45.5 / 80, "y": size["height"] * 13 / 60})
    assert text("#where").startswith("47.1") and "from 12:30 UTC" in text("#outlook")
    assert page.locator("#plume .member").count() == 4
    page.select_option("#place", label="<b>Dry</b>")
    assert text("#where") == "<b>Dry</b>" and "Less than" in text("#outlook")
    assert requests == [url] and not errors


def test_noise_is_thinned_until_the_page_is_small(precip, radar, monkeypatch):
    rain = radar([-1, 0])
    write_netcdf(rain.copy(data=np.random.default_rng(0).gamma(1, 9, rain.shape)), "rain.nc")
    monkeypatch.setattr(viewer, "PACKED", 15_000)
    precip("nowcast rain.nc --steps 3")  # whose layers take 60 kB
    code = sum(path.stat().st_size for path in Path(viewer.__file__).parent.glob("viewer.[chj]*"))
    assert Path("forecast.html").stat().st_size < code + 20_000 + 50_000  # with palettes and mesh
