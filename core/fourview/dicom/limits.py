"""Limits on input, each far above any real mammogram."""

from fourview.errors import UnusableImageError

MAX_PIXELS = 100_000_000
MAX_FRAMES = 10_000
MAX_SEQUENCE_DEPTH = 32
MAX_HEADER_BYTES = 16 * 2**20
MAX_PIXEL_BYTES = 4 * MAX_PIXELS
MAX_IMAGES_PER_VIEW = 8
DECODE_SECONDS = 30.0


def require_within(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise UnusableImageError("limit", f"over the limit of {limit:,} {unit}")
