"""Validation of a spec's images from their headers. No pixel data is decoded."""

import io
import struct

lazy from PIL import Image

from clash_core.errors import InputError

MAX_PIXELS = 25_000_000  # 100 MB once a browser decodes it
# A browser draws these formats and runs nothing in them, as it might in an SVG.
_FORMATS = {b"\x89PNG": "PNG", b"\xff\xd8\xff": "JPEG", b"GIF8": "GIF", b"RIFF": "WEBP"}


def validate_image(data: bytes) -> str:
    """Return the MIME type of `data`. Raise `InputError` if its format or its declared size is unsafe to display."""
    image_format = next((name for signature, name in _FORMATS.items() if data.startswith(signature)), None)
    if image_format is None:
        raise InputError("The image is not shown: it is not a PNG, JPEG, GIF or WebP file.", "unsupported_image_format")
    limit_message = f"The image is not shown: its declared size exceeds the limit of {MAX_PIXELS:,} pixels."
    try:
        width, height = _read_dimensions(data, image_format)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(limit_message, "image_too_large") from error
    except (OSError, ValueError, struct.error) as error:
        raise InputError(
            f"The image is not shown: its {image_format} header is invalid.", "invalid_image_header"
        ) from error
    if width * height > MAX_PIXELS:
        raise InputError(limit_message, "image_too_large")
    return f"image/{image_format.lower()}"


def _read_dimensions(data: bytes, image_format: str) -> tuple[int, int]:
    """Return the width and height that the header of `data` declares. An invalid header raises an exception."""
    if image_format == "PNG":
        # Pillow allocates the canvas of an animated PNG when it opens it, before its own size check.
        chunk_type, width, height = struct.unpack_from(">4sII", data, 12)
        if chunk_type != b"IHDR":
            raise ValueError(f"Expected the chunk IHDR, found {chunk_type!r}.")
        return width, height
    with Image.open(io.BytesIO(data), formats=[image_format]) as image:
        return image.size
