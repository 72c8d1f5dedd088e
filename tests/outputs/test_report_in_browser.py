"""report.html in a real browser: on a phone, by keyboard, in light and dark, and the evidence that it shows."""

import base64
import io

import flax.linen as nn
import numpy as np
import pytest
from PIL import Image

from pclp_jax import main
from tests import browser_support, support
from tests.browser_checks import cut_texts, low_contrast, unreachable_or_unmarked

RED, GREEN = "WWW_red_corner_of_a_picture_from_the_summer_holidays", "左下ではなく右下にある緑色の四角形 <b>"
WRONG = 2  # This picture has both corners, and its labels deny the green one.


class Colours(nn.Module):
    @nn.compact
    def __call__(self, pixels):
        return nn.Dense(3, use_bias=False, name="mix")(nn.avg_pool(pixels, (8, 8), (8, 8)))


def colours():
    """A backbone whose map is the picture's own colours, so that it is plain where the evidence must lie."""
    return Colours(), {"params": {"mix": {"kernel": np.eye(3, dtype=np.float32)}}}


def name_of(number):
    return f"IMG_20240712_1530{number:02}.jpg"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A run on grey pictures, some with a red top left corner and some with a green bottom right one."""
    folder, rng, lines = tmp_path_factory.mktemp("photos"), np.random.default_rng(0), [f"file,{RED},{GREEN}"]
    for number in range(100):
        red, green = number // 2 % 2, 1 - number % 2
        pixels = np.array(support.photo(number).convert("L").convert("RGB"))  # Copies would share a fold.
        if red:
            pixels[:24, :32] = rng.integers((230, 0, 0), (250, 20, 20))
        if green:
            pixels[24:, 32:] = rng.integers((0, 230, 0), (20, 250, 20))
        Image.fromarray(pixels).save(folder / name_of(number))
        lines += [f"{name_of(number)},{red},{green * (number != WRONG)}"] * (number < 92)
    support.write(folder / "tags.csv", "\n".join(lines))
    backbone = {"name": f"{__name__}:colours", "image_size": 64}
    run, flags = tmp_path_factory.mktemp("run"), support.flags({"data.path": folder, "backbone": backbone})
    assert main.main(["--config=fast", f"--workdir={run}", *flags]) == 0
    return (run / "report.html").as_uri()


@pytest.fixture(scope="module")
def page():
    with browser_support.chromium() as browser:
        yield browser.new_page()


@pytest.mark.parametrize(("width", "scheme"), [(390, "light"), (390, "dark"), (700, "dark"), (1300, "light")])
def test_it_is_readable_in_full_and_works_by_keyboard(page, report, width, scheme):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    page.goto(report)
    assert page.get_by_text(name_of(96)).first.is_visible()
    assert cut_texts(page) == []
    assert low_contrast(page) == []
    assert unreachable_or_unmarked(page) == []
    paper = Image.open(io.BytesIO(page.screenshot())).convert("L").getpixel((2, 2))
    assert (paper < 128) == (scheme == "dark")
    assert page.locator(".key").first.locator("li").all_inner_texts() == [f"[1] {RED}", f"[2] {GREEN}"]


def test_a_likely_mistake_shows_the_evidence_for_the_disputed_class(page, report):
    page.goto(report)
    card = page.locator("figure", has_text=f"{GREEN} not given").filter(has_text=name_of(WRONG))
    sources = card.locator("img").evaluate_all("pictures => pictures.map(picture => picture.src)")
    plain, lit = (np.asarray(Image.open(io.BytesIO(base64.b64decode(each.split(",")[1]))), float) for each in sources)
    assert np.median(lit[24:, 32:, 1]) > 0.7 * np.median(plain[24:, 32:, 1])
    assert lit[:20, :28, 0].max() < 0.4 * plain[:20, :28, 0].max()  # The red corner is evidence for another class.
    assert page.get_by_text("pclp label", exact=True).is_visible()
