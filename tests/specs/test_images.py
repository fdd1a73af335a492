"""Validation of a spec's images: the format, and the limit of 25,000,000 pixels (5,000 by 5,000)."""

import base64
import io
import json
import struct

import pytest
from PIL import Image

import clash_core
from clash_core.analysis.episodes import round_view
from clash_core.analysis.options import build_context
from clash_core.errors import InputError
from clash_core.rendering.round_html import RoundRenderer
from clash_core.specs.images import validate_image
from tests.support.samples import write_files


def encode_image(image_format, size=(8, 8)):
    """Return the bytes of a black image of `size` pixels in `image_format`."""
    buffer = io.BytesIO()
    Image.new("L", size).save(buffer, image_format)
    return buffer.getvalue()


def build_image_with_declared_size(image_format, side):
    """Return a small image whose header declares `side` by `side` pixels."""
    data = bytearray(encode_image(image_format))
    match image_format:
        case "PNG":
            struct.pack_into(">II", data, 16, side, side)
        case "GIF":
            struct.pack_into("<HH", data, 6, side, side)
        case "JPEG":
            struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
        case "WEBP":
            struct.pack_into("<HH", data, data.index(b"\x9d\x01\x2a") + 3, side, side)
    return bytes(data)


@pytest.mark.parametrize("image_format", ["PNG", "GIF", "JPEG", "WEBP"])
def test_validate_image_at_limit_returns_mime_type(image_format):
    assert validate_image(build_image_with_declared_size(image_format, 5_000)) == f"image/{image_format.lower()}"


@pytest.mark.parametrize("side", [5_001, 16_000])
@pytest.mark.parametrize("image_format", ["PNG", "GIF", "JPEG", "WEBP"])
def test_validate_image_over_limit_raises(image_format, side):
    with pytest.raises(InputError, match="25,000,000") as caught:
        validate_image(build_image_with_declared_size(image_format, side))
    assert caught.value.code == "image_too_large"


@pytest.mark.parametrize(
    ("data", "expected_code"),
    [
        pytest.param(b"<svg/>", "unsupported_image_format", id="svg"),
        pytest.param(b"\x89PNG\r\n\x1a\n", "invalid_image_header", id="png_signature_only"),
        pytest.param(b"RIFF0000WAVE", "invalid_image_header", id="wave_audio"),
        pytest.param(b"GIF89a", "invalid_image_header", id="gif_signature_only"),
        pytest.param(b"\xff\xd8\xff", "invalid_image_header", id="jpeg_signature_only"),
    ],
)
def test_validate_image_unsupported_format_or_invalid_header_raises(data, expected_code):
    with pytest.raises(InputError) as caught:
        validate_image(data)
    assert caught.value.code == expected_code


def test_round_html_oversized_image_is_replaced_by_reason(tmp_path):
    images = {"assets/huge.png": build_image_with_declared_size("PNG", 60_000), "assets/small.png": encode_image("PNG")}
    files = {path: {"__bytes_b64__": base64.b64encode(data).decode()} for path, data in images.items()}
    spec = {
        "task_id": "t",
        "ground_truth": {"evaluation_checks": []},
        "data": {"private": {"initial_state_overrides": files}},
    }
    context = build_context(clash_core.load(write_files(tmp_path, {"specs.json": json.dumps(spec)})), {})
    html = RoundRenderer(round_view.build_round_view(context, "t", [])).render_materials()
    assert html.count("<img") == 1
    assert "25,000,000" in html
