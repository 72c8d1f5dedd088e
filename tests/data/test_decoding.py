"""Deep pixels, colour profiles and JPEGs that are cut short."""

import io
import itertools
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from pclp_jax.data import decoding
from pclp_jax.data.pictures import PictureFiles, Pictures

GREY = np.arange(256).reshape(16, 16)
COLOURS = np.dstack([GREY, GREY.T, 255 - GREY])
# Each column is a primary in XYZ, under D50.
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
SPACES = {
    "ProPhoto": (np.array([[0.7977, 0.1352, 0.0313], [0.2880, 0.7119, 0.0001], [0, 0, 0.8249]]), 1.8),
    "Adobe RGB": (np.array([[0.6097, 0.2053, 0.1492], [0.3111, 0.6257, 0.0632], [0.0195, 0.0609, 0.7446]]), 2.2),
    "Display P3": (np.array([[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0011, 0.0419, 0.7841]]), 2.2),
}


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def decoded(data):
    return np.asarray(decoding.decode(data), int)


def deep_png(values):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBBBB", 16, 16, 16, 2 if values.shape[2] == 3 else 6, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def deep_tiff(values, order, deflated):
    pixels = values.astype(f"{order}u2").tobytes()
    pixels = zlib.compress(pixels) if deflated else pixels
    tags = {256: 16, 257: 16, 258: 16, 259: 8 if deflated else 1, 262: 2, 273: 122, 277: 3, 278: 16, 279: len(pixels)}
    fields = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 9) + fields + bytes(4) + pixels


def profile(model, tags, kind=b"mntr"):
    """An ICC profile of version 2."""
    start, table, body = 132 + 12 * len(tags), b"", b""
    for name, data in tags.items():
        table += name + struct.pack(">II", start + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    header = struct.pack(">I4xI4s4s4s12x4s28x", start + len(body), 0x2100000, kind, model, b"XYZ ", b"acsp")
    return (header + fixed([0.9642, 1, 0.8249])).ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + body


def fixed(numbers):
    return np.round(np.multiply(numbers, 2**16)).astype(">i4").tobytes()


def curve(gamma):
    return b"curv" + struct.pack(">4xIH", 1, round(gamma * 256))


def rgb_profile(primaries, gamma):
    tags = {name + b"XYZ": b"XYZ \0\0\0\0" + fixed(primaries[:, j]) for j, name in enumerate((b"r", b"g", b"b"))}
    return profile(b"RGB ", tags | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve(gamma)))


def as_srgb(linear):
    linear = np.clip(linear, 0, 1)
    return 255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_16_bit_file_is_scaled_by_the_bits_in_use(bits):
    grey, colours = (np.round(each * (2**bits - 1) / 255).astype(np.uint16) for each in (GREY, COLOURS))
    for kind in ("PNG", "TIFF"):
        np.testing.assert_array_equal(decoded(encoded(Image.fromarray(grey), kind)), np.dstack([GREY] * 3))
    np.testing.assert_array_equal(decoded(Pictures.coerce([colours]).read(0)), COLOURS)
    opaque = np.dstack([colours, np.full((16, 16), 65535)])
    tiffs = [deep_tiff(colours, order, deflated) for order in "<>" for deflated in (False, True)]
    for data in (deep_png(colours), deep_png(opaque), *tiffs):
        np.testing.assert_array_equal(decoded(data), COLOURS)


@pytest.mark.parametrize(
    ("black", "white"), [(0, 1), (0, 1.2), (0, 0.003), (0, 4095), (-1, 1), (-1000, 3000), (0, 1e6)]
)
def test_floats_are_scaled_by_the_range_in_use(black, white):
    values, expected = (black + GREY / 255 * (white - black)).astype(np.float32), GREY.copy()
    values[3, :3], expected[3, :3] = (np.nan, -9999, -3.4e38), 0
    np.testing.assert_array_equal(decoded(encoded(Image.fromarray(values), "TIFF"))[..., 0], expected)


def test_a_dim_picture_stays_dim_and_a_stuck_pixel_darkens_nothing():
    assert decoded(encoded(Image.fromarray((GREY * 8).astype(np.uint16)), "PNG")).max() == 127
    assert decoded(encoded(Image.fromarray((GREY // 8 * 257).astype(np.uint16)), "PNG")).max() == 31
    values = np.tile(GREY * 4095 // 255, (8, 8)).astype(np.uint16)
    values[0, 0] = 65535
    np.testing.assert_array_equal(decoded(encoded(Image.fromarray(values), "PNG"))[-16:, -16:, 0], GREY)


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "RGB"), ("PNG", "RGBA"), ("PNG", "P"), ("TIFF", "RGB")])
def test_a_wide_gamut_is_shown_in_srgb(space, kind, mode):
    primaries, gamma = SPACES[space]
    stored = np.round(255 * np.linalg.solve(primaries, SRGB @ [0.7157, 0.013, 0.013]) ** (1 / gamma))  # (220, 30, 30)
    image = Image.new("RGB", (8, 8), tuple(stored.astype(int))).convert(mode, palette=Image.Palette.ADAPTIVE)
    data = encoded(image, kind, icc_profile=rgb_profile(primaries, gamma))
    np.testing.assert_allclose(decoded(data)[0, 0], (220, 30, 30), atol=5)
    np.testing.assert_array_equal(decoding.upright_srgb(Image.open(io.BytesIO(data))), decoded(data))


def test_grey_and_cmyk_profiles_and_transparency():
    linear = profile(b"GRAY", {b"kTRC": curve(1)})
    image = Image.fromarray(np.dstack([GREY, np.where(GREY == 0, 0, 255)]).astype(np.uint8))
    expected = np.where(GREY == 0, 255, as_srgb(GREY / 255))
    np.testing.assert_allclose(decoded(encoded(image, "PNG", icc_profile=linear))[1:, :, 0], expected[1:], atol=2)
    assert decoded(encoded(image, "PNG", icc_profile=linear))[0, 0].tolist() == [255] * 3

    # A press on which any coloured ink prints one blue.
    blue = np.array([0.05, 0.3, 0.7])
    corners = [SRGB @ (blue if any(inks) else np.ones(3)) * (1 - k) for *inks, k in itertools.product((0, 1), repeat=4)]
    tables = [[0, 65535] * 4, np.ravel(corners) * 32768, [0, 65535] * 3]
    lut = b"mft2" + struct.pack(">4x3Bx", 4, 3, 2) + fixed(np.eye(3)) + struct.pack(">HH", 2, 2)
    press = profile(b"CMYK", {b"A2B0": lut + np.concatenate(tables).astype(">u2").tobytes()}, b"prtr")
    cyan = encoded(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", icc_profile=press)
    np.testing.assert_allclose(decoded(cyan)[0, 0], as_srgb(blue), atol=3)


def test_srgb_and_unusable_profiles_change_no_pixel():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for icc in (None, srgb, srgb[:200], b"nonsense", profile(b"GRAY", {b"kTRC": curve(1)})):
        data = encoded(Image.fromarray(COLOURS.astype(np.uint8)), "PNG", icc_profile=icc)
        np.testing.assert_array_equal(decoded(data), COLOURS)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}, {"restart_marker_rows": 1}])
def test_a_jpeg_with_most_of_it_missing_is_refused(options):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8))
    whole = encoded(noise, "JPEG", quality=90, **options)
    for data in (
        whole[: len(whole) // 50],
        whole[: len(whole) // 10],
        whole[: len(whole) // 10].ljust(len(whole), b"\0"),
    ):
        with pytest.raises(decoding.BrokenPicture, match="most of it is missing"):
            decoding.decode(data, 32)
    for data in (whole[:-2], whole[:-300], whole[: len(whole) * 6 // 10], whole + b"a video \xff\xda"):
        assert decoding.decode(data).size == (256, 256)
    assert decoded(encoded(Image.new("RGB", (64, 64), "grey"), "JPEG", **options)[:-2]).min() == 128


def test_the_picture_that_is_cut_short_in_coco_is_read(tmp_path):
    whole = encoded(Image.fromarray(np.tile(COLOURS, (16, 16, 1)).astype(np.uint8)), "JPEG")
    (path := tmp_path / "COCO_train2014_000000167126.jpg").write_bytes(whole[: len(whole) // 5])
    assert decoding.decode(PictureFiles([str(path)]).load(0)).size == (256, 256)
