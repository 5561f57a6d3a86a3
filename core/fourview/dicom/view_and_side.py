"""The side and view of a mammogram, from whichever tags hold them."""

from collections.abc import Iterable
from dataclasses import dataclass

from pydicom import Dataset

from fourview.dicom.file import functional_group, numbers, text, values
from fourview.dicom.wording import Wording, image_descriptions, read_wording
from fourview.errors import UnusableImageError, unreadable
from fourview.types import Side, View


def _by_code(rows: dict[str, tuple[str, ...]]) -> dict[str, str]:
    return {code: name for name, codes in rows.items() for code in codes}


# CID 4014 and 4015: the SCT code, then the one that SRT, SNM3 and 99SDM share, then any retired one.
VIEW_CODES = _by_code(
    {
        "CC": ("399162004", "R-10242"),
        "MLO": ("399368009", "R-10226"),
        "ML": ("399260004", "R-10224"),
        "LM": ("399352003", "R-10228"),
        "LMO": ("399099002", "R-10230"),
        "FB": ("399196006", "R-10244"),
        "XCCL": ("399192008", "R-1024A", "Y-X1770"),
        "XCCM": ("399101009", "R-1024B", "Y-X1771"),
        "XCC": ("399265009", "R-102CF"),
        "SIO": ("399188001", "R-102D0"),
        "ISO": ("441555000", "R-40AAA"),
        "specimen": ("127457009", "G-8310"),
    }
)
MODIFIER_CODES = _by_code(
    {
        "implant displaced": ("399209000", "R-102D5"),
        "magnification": ("399163009", "R-102D6"),
        "spot compression": ("399055006", "R-102D7"),
        "cleavage": ("399161006", "R-102D2"),
        "axillary tail": ("399011000", "R-102D1"),
        "tangential": ("399110001", "R-102C2"),
        "anterior compression": ("441752004", "P2-00161"),
        "axillary tissue": ("442580003", "R-40AB2"),
        "infra-mammary fold": ("442593008", "R-40ABE"),
        "nipple in profile": ("442581004", "R-40AB3"),
        "rolled": (
            *("399197002", "399226006", "414493004", "415670009"),
            *("R-102D3", "R-102D4", "R-102CA", "R-102C9"),
        ),
    }
)
# These add tissue that a standard view missed, and show only that part of the breast well.
_SUPPLEMENTS = {"anterior compression", "axillary tissue", "infra-mammary fold", "nipple in profile"}
_OTHER_POSITIONS = {"AP", "PA", "LL", "RL", "LLD", "RLD", "LLO", "RLO", "AT", "CV", "TAN", "ISO"}
_MAGNIFIED = 1.3  # contact views are under 1.1; magnification stands start at 1.5


@dataclass(frozen=True)
class Label:
    view: View
    source: str
    displaced: bool
    doubt: str
    part: str  # `part` and `tile` are as in `Image`
    tile: bool


def read_label(header: Dataset, listed_view: View | None = None) -> Label:
    """Return the view that an image fills. `listed_view` is a manifest's claim, weighed like a tag's."""
    descriptions = {keyword: read_wording(written) for keyword, written in image_descriptions(header).items()}
    sides = _tagged_sides(header) | {"manifest": listed_view.side if listed_view else ""}
    modifiers = _modifiers(header, descriptions.values(), is_right="R" in sides.values())
    if special := sorted(modifiers - _SUPPLEMENTS - {"implant displaced"}):
        raise UnusableImageError("view", f"{' and '.join(special)} view")

    position = text(header, "ViewPosition").upper()
    worded = read_wording(position)
    projections = {
        "ViewCodeSequence": _coded_projection(header),
        "ViewPosition": position if position in _OTHER_POSITIONS else worded.projection,
        "manifest": listed_view.projection if listed_view else "",
    }
    # Descriptions go stale when a PACS corrects a tag, so among the four views they do not overrule one.
    silent = not (any(projections.values()) and any(sides.values()))
    described = {keyword: worded for keyword, worded in descriptions.items() if worded.projection}
    for keyword, worded in described.items():
        if silent or worded.projection not in ("CC", "MLO"):
            projections[keyword], sides[keyword] = worded.projection, worded.side

    if not {"CC", "MLO"} & set(projections.values()) and any(projections.values()):
        # Sources that spell another view in two ways, such as XCC and XCCL, still agree that it is another.
        raise UnusableImageError("view", f"{next(filter(None, projections.values()))} view, not CC or MLO")
    source, projection = _agreed(projections, "view")
    _, side = _agreed(sides, "side")
    if side not in ("L", "R"):
        raise UnusableImageError("label", "shows both breasts")
    doubts = (
        f"{side}{projection} by its tags, though its {keyword} says {worded.side}{worded.projection}"
        for keyword, worded in described.items()
        if worded.projection != projection or worded.side not in ("", side)
    )
    supplement, tile = " and ".join(sorted(modifiers & _SUPPLEMENTS)), _is_tile(header)
    return Label(
        View(side + projection),
        source,
        displaced="implant displaced" in modifiers,
        doubt=next(doubts, ""),
        part=supplement or (_tile_section(header) if tile else ""),
        tile=tile and not supplement,
    )


def read_side(header: Dataset) -> Side | None:
    """Return the breast that the header names, or None if it names neither or both. Never raise."""
    try:
        with unreadable("damaged DICOM header"):
            claims = set(_tagged_sides(header).values()) - {""}
            if not claims:
                worded = map(read_wording, image_descriptions(header).values())
                claims = {wording.side for wording in worded if wording.projection} - {""}
    except UnusableImageError:
        return None
    return Side(claims.pop()) if claims in ({"L"}, {"R"}) else None


def _tagged_sides(header: Dataset) -> dict[str, str]:
    sides = {
        "ImageLaterality": _side(header, "ImageLaterality"),
        "Laterality": _side(header, "Laterality"),
        "FrameLaterality": _side(functional_group(header, "FrameAnatomySequence"), "FrameLaterality"),
        "ViewPosition": read_wording(text(header, "ViewPosition")).side,
    }
    if sides["ImageLaterality"] and sides["Laterality"] == "both":  # said of the series
        del sides["Laterality"]
    return sides


def _agreed(claims: dict[str, str], what: str) -> tuple[str, str]:
    """Return the first source and its claim, provided that no other source says otherwise."""
    made = [(source, claim) for source, claim in claims.items() if claim]
    if not made:
        raise UnusableImageError("label", f"no tag names the {what}")
    if len({claim for _, claim in made}) > 1:
        listed = ", ".join(f"{source} says {claim}" for source, claim in made)
        raise UnusableImageError("label", f"tags contradict each other on the {what}: {listed}")
    return made[0]


def _side(dataset: Dataset, keyword: str) -> str:
    value = text(dataset, keyword).upper()
    return "both" if value in ("B", "BOTH") else read_wording(value).side


def _coded_projection(header: Dataset) -> str:
    for item in values(header, "ViewCodeSequence"):
        return VIEW_CODES.get(text(item, "CodeValue")) or read_wording(text(item, "CodeMeaning")).projection
    return ""


def _modifiers(header: Dataset, descriptions: Iterable[Wording], is_right: bool) -> set[str]:
    found: set[str] = set()
    for holder in (header, *values(header, "ViewCodeSequence")):
        for item in values(holder, "ViewModifierCodeSequence"):
            code = MODIFIER_CODES.get(text(item, "CodeValue"))
            found |= {code} if code else read_wording(text(item, "CodeMeaning")).modifiers
    tags = (read_wording(text(header, keyword)) for keyword in ("ViewPosition", "PaddleDescription"))
    for wording in (*tags, *descriptions):
        found |= wording.modifiers
        if wording.lone_s and is_right:
            found.add("spot compression")
    if any(factor >= _MAGNIFIED for factor in numbers(header, "EstimatedRadiographicMagnificationFactor")):
        found.add("magnification")
    return found


def _is_tile(header: Dataset) -> bool:
    flag = text(header, "PartialView").upper()
    return flag == "YES" or (flag != "NO" and bool(values(header, "PartialViewCodeSequence")))


def _tile_section(header: Dataset) -> str:
    """Return the section that a partial view's codes name, such as "anterior lateral"."""
    sections = (text(item, "CodeMeaning").lower() for item in values(header, "PartialViewCodeSequence"))
    return " ".join(sorted(sections)).strip()
