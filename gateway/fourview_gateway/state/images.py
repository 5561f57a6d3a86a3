"""An instance's row as the `Image` that core works with."""

from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from fourview.dicom.image import Image
from fourview_gateway.state.tables import Instance

REMOVED = "removed by retention"
_IMAGE = TypeAdapter(Image)


def to_row(image: Image, digest: str) -> Instance:
    description = _IMAGE.dump_json(replace(image, path=Path()), exclude_defaults=True).decode()
    return Instance(sop_uid=image.sop_uid, digest=digest, file=image.path.name, description=description)


def from_row(row: Instance, folder: Path) -> Image:
    image = replace(_IMAGE.validate_json(row.description), path=folder / row.file, arrival=row.id)
    return image.skip("other", REMOVED) if row.removed or not image.path.exists() else image


def current_images(rows: list[Instance], folder: Path) -> list[Image]:
    """An image that was sent again after retention stands in for its removed self."""
    images = [from_row(row, folder) for row in rows]
    present = {image.sop_uid for image in images if image.reason != REMOVED}
    return [image for image in images if image.reason != REMOVED or image.sop_uid not in present]
