"""HEIC, from stored files, since the decoder that we install cannot write it.

Each was written by pillow-heif at quality 90, from a picture 64 wide and 32 high that is red on the left and blue on
the right. `turned` has Exif orientation 6 and an XMP packet, and the right half of `transparent` has an alpha of 0.
"""

from pathlib import Path

import numpy as np
import pi_heif
import pytest

from pclp_jax.data import decoding

STORED = Path(__file__).parents[1] / "stored" / "heic"
RED, BLUE, WHITE = (200, 30, 30), (30, 30, 200), (255, 255, 255)


@pytest.mark.parametrize(
    ("name", "size", "first", "last"),
    [
        ("plain", (64, 32), RED, BLUE),
        ("ten_bits", (64, 32), RED, BLUE),
        ("turned", (32, 64), RED, BLUE),
        ("transparent", (64, 32), RED, WHITE),
    ],
)
def test_a_picture_is_decoded_as_a_viewer_shows_it(name, size, first, last):
    image = decoding.decode((STORED / f"{name}.heic").read_bytes())
    assert (image.mode, image.size) == ("RGB", size)
    pixels = np.asarray(image, int)
    np.testing.assert_allclose(pixels[:24, :24], np.full((24, 24, 3), first), atol=5)
    np.testing.assert_allclose(pixels[-24:, -24:], np.full((24, 24, 3), last), atol=5)


def test_its_xmp_is_read():
    assert b">dog<" in decoding.embedded_xmp((STORED / "turned.heic").read_bytes())


def test_one_that_is_cut_short_is_refused():
    with pytest.raises(decoding.BrokenPicture):
        decoding.decode((STORED / "plain.heic").read_bytes()[:-60])


def test_the_decoder_comes_with_no_x265_which_is_under_the_gpl():
    assert "x265" not in pi_heif.libheif_info()["encoders"]
