"""Image files as people see them: upright, in colour, and on white where they are transparent."""

import contextlib
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from mvml_jax.data.raw import RawView

MOST_PIXELS = 120_000_000

# Pillow knows further formats, and reads some of them by running other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")


def checked_size(view: RawView, row: int) -> tuple[int, int]:
    """The upright width and height of a row's image, after decoding it to its end as cheaply as can be."""
    with _opened(view, row) as image:
        width, height = image.size
        image.draft(None, (1, 1))
        image.load()
        before = image.size
        ImageOps.exif_transpose(image, in_place=True)
        return (width, height) if image.size == before else (height, width)


def read(view: RawView, row: int, side: int) -> Image.Image:
    """A row's image in RGB. A large JPEG file is shrunk as it is decoded, though no side to less than `side`."""
    with _opened(view, row) as file:
        file.draft(None, (side, side))
        image = _in_eight_bits(ImageOps.exif_transpose(file))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


@contextlib.contextmanager
def _opened(view: RawView, row: int) -> Iterator[Image.Image]:
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(view.values[row], formats=formats) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise view.bad_image(row, f"it has more than {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise view.bad_image(row, f"it is none of {', '.join(formats)}") from None
    except Exception as error:  # Decoders raise errors of many types on a damaged file.
        raise view.bad_image(row, str(error) or type(error).__name__) from error


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Deep grey images, which Pillow would clip to white: 16 bits by their full range, and others by their own."""
    if image.mode[0] not in "IF":
        return image
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    low, high = (0, 65535) if image.mode.startswith("I;16") else (values.min(), values.max())
    return Image.fromarray(np.rint((values - low) * (255 / max(high - low, 1e-30))).astype(np.uint8))
