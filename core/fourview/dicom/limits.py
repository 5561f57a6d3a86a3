"""Limits on input, each far above any real mammogram."""

from fourview.errors import UnusableImageError

MAX_PIXELS = 100_000_000
MAX_SEQUENCE_DEPTH = 32
# A tomosynthesis volume has a few hundred frames, each with about 10 items and 70 elements.
MAX_SEQUENCE_ITEMS = 20_000
MAX_ELEMENTS = 150_000
MAX_HEADER_BYTES = 16 * 2**20
MAX_PIXEL_BYTES = 4 * MAX_PIXELS
MAX_IMAGES_PER_VIEW = 8
MAX_ZIP_FILES = 100_000
MAX_ZIP_EXPANSION = 100  # times its own size
MIN_ZIP_ALLOWANCE = 250_000_000  # bytes that any zip may expand to
DECODE_SECONDS = 30.0


def require_within(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise UnusableImageError("limit", f"over the limit of {limit:,} {unit}")
