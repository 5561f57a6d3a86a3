"""Choose among a view's usable images: real before synthesized, and parts only where they make a whole."""

from collections.abc import Iterator, Mapping, Sequence

from fourview.dicom.image import Image
from fourview.types import Kind, View

KIND_NAMES: dict[Kind | None, str] = {
    "synthesized": "synthesized 2D image",
    "tomosynthesis": "tomosynthesis image",
    "contrast": "contrast-enhanced image",
}
# The kinds in one group are each other's retakes. A view takes the first group that shows all of it.
_PREFERENCE: tuple[tuple[Kind | None, ...], ...] = ((None, "contrast"), ("synthesized",), ("tomosynthesis",))


def choose_images(images: Sequence[Image]) -> list[Image]:
    """Return the same images, with a reason on each usable one that its view does not take."""
    chosen = {view: _choose([i for i in images if i.view == view and not i.reason]) for view in View}

    def judge(image: Image) -> Image:
        if image.reason or image.view is None or image in chosen[image.view]:
            return image
        if image.is_partial:
            return image.skip("view", f"{_part_name(image)}, which shows only a part of the breast")
        better = KIND_NAMES.get(chosen[image.view][0].kind, "real 2D image")
        return image.skip("kind", f"{KIND_NAMES[image.kind]}; the {better} is used instead")

    return [judge(image) for image in images]


def choice_notes(views: Mapping[View, Sequence[Image]]) -> Iterator[str]:
    """Yield a note for each kind other than real 2D that fills a view, and for each view with parts."""
    for kind, name in KIND_NAMES.items():
        if filled := [view for view, stack in views.items() if any(image.kind == kind for image in stack)]:
            yield f"{name}s are used for {', '.join(filled)}"
    for view, stack in views.items():
        parts = sorted(_part_name(image) for image in stack if image.is_partial)
        if len(parts) == len(stack):
            yield f"{view} has no whole image, only parts, which are used one by one: {', '.join(parts)}"
        elif parts:
            yield f"{view} also uses images of a part of the breast: {', '.join(parts)}"


def _choose(images: Sequence[Image]) -> list[Image]:
    groups = ([image for image in images if image.kind in kinds] for kinds in _PREFERENCE)
    return next(filter(_show_whole_view, groups), [])


def _show_whole_view(images: Sequence[Image]) -> bool:
    """Return whether one image is whole, or two are tiles that do not name the same part."""
    tiles = {image.part or image.path for image in images if image.tile}
    return len(tiles) > 1 or not all(image.is_partial for image in images)


def _part_name(image: Image) -> str:
    if image.tile:
        return f"partial view ({image.part})" if image.part else "partial view"
    return f"{image.part} view"
