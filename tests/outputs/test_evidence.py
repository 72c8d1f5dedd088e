"""How a map of evidence is shown on its picture."""

import numpy as np
import pytest
from PIL import Image

from pclp_jax.outputs.evidence import overlay

WHITE = Image.new("L", (90, 40), 255)
PEAK = np.pad([[1.0]], ((0, 3), (4, 1)))  # The first of 4 rows, and the fifth of 6 columns.


def test_the_evidence_stays_lit_where_it_lies_and_the_rest_is_dimmed():
    shown = overlay(WHITE, 10 * PEAK - 5)
    assert (shown.size, shown.mode, WHITE.getextrema()) == ((90, 40), "RGB", (255, 255))
    pixels = np.asarray(shown)
    assert pixels[5, 67].min() > 240
    assert pixels[20:].max() == pixels[:, :45].max() < 90
    assert (pixels[..., 0] > 2.0 * pixels[..., 2]).any()  # The outline is yellow.
    assert pixels.min() > 40  # What is dimmed can still be made out.


@pytest.mark.parametrize("evidence", [0 * PEAK, 0 * PEAK + 9, 0.1 * PEAK + 9, 10 * PEAK - 14, np.ones((1, 1))])
def test_a_flat_or_negative_map_lights_nothing(evidence):
    assert np.asarray(overlay(WHITE, evidence)).max() < 90


def test_a_map_that_stays_just_below_zero_is_at_most_half_lit_and_not_outlined():
    assert 90 < np.asarray(overlay(WHITE, 10 * PEAK - 10.2)).max() < 170
