"""What free text such as "L MLO", "RCCID" or "left cranio-caudal spot" says about an image."""

import re
from dataclasses import dataclass
from functools import lru_cache

from pydicom import Dataset

from fourview.dicom.file import text

_PHRASES = {
    r"(EXAGGERATED (CRANIO ?CAUDAL|CC)|CRANIO ?CAUDAL EXAGGERATED) LATERAL(LY)?": "XCCL",
    r"(EXAGGERATED (CRANIO ?CAUDAL|CC)|CRANIO ?CAUDAL EXAGGERATED) MEDIAL(LY)?": "XCCM",
    r"(EXAGGERATED )?CRANIO ?CAUDAL EXAGGERATED|EXAGGERATED (CRANIO ?CAUDAL|CC)": "XCC",
    r"CRANIO ?CAUDAL": "CC",
    r"MEDIO ?LATERAL OBLIQUE": "MLO",
    r"MEDIO ?LATERAL": "ML",
    r"LATERO ?MEDIAL": "LM",
    r"IMPLANTS? DISPLACED|EKLUND": "DISPLACED",
    r"NIPPLE IN PROFILE": "NIPPLEINPROFILE",
    r"ANTERIOR COMPRESSION": "ANTERIORCOMPRESSION",
    r"INFRA ?MAMMARY FOLD": "IMF",
    r"AXILLARY TISSUE": "AXILLARYTISSUE",
    r"AXILLARY TAIL": "AXILLARYTAIL",
    r"SCREEN ?(SAVE|SHOT|CAPTURE)": "CAPTURE",  # not a screening exam
    r"S VIEW": "VIEW",  # a product, not a spot view
    r"LEFT|LT": "L",
    r"RIGHT|RT": "R",
}
# ACR labels: side, magnification or spot, projection, then a modifier.
_LABEL = re.compile(r"([LR])??([MS])??(CC|MLO|ML|LM|LMO|XCC[LM]?|FB|SIO)(ID|R[LMSI]|NP|AC|AX|IMF)?")
_MODIFIERS = {
    "MAG": "magnification",
    "MAGNIFICATION": "magnification",
    "MAGNIFIED": "magnification",
    "SPOT": "spot compression",
    "SPECIMEN": "specimen",
    "BIOPSY": "biopsy",
    "STEREO": "biopsy",
    "STEREOTACTIC": "biopsy",
    "CLEAVAGE": "cleavage",
    "TANGENTIAL": "tangential",
    "ROLLED": "rolled",
    "DISPLACED": "implant displaced",
    "NIPPLEINPROFILE": "nipple in profile",
    "ANTERIORCOMPRESSION": "anterior compression",
    "IMF": "infra-mammary fold",
    "AXILLARYTISSUE": "axillary tissue",
    "AXILLARYTAIL": "axillary tail",
}
# These count only beside a projection.
_SHORT_MODIFIERS = {
    "M": "magnification",
    "S": "spot compression",
    "ID": "implant displaced",
    "AT": "axillary tail",
    "CV": "cleavage",
    "NP": "nipple in profile",
    "AC": "anterior compression",
    "AX": "axillary tissue",
    "IMF": "infra-mammary fold",
    **dict.fromkeys(("RL", "RM", "RS", "RI"), "rolled"),
}
# "With" and "and", after which an exam's name lists what else it may include.
_CONJUNCTION = re.compile(r"\b(W|WO|WITH|WITHOUT|AND|OR|PLUS|INCL\w*|MIT|UND|AVEC|ET|CON|COM|MET|MED)\b")
_EXAM_WORD = re.compile(
    r"\b(MAMM?O\w*|MAM|MG|MX|SCREEN\w*|SCR|DEPISTAGE|DIAG\w*|(BI|UNI)LAT\w*|BIL|BOTH|BDS|BEIDS\w*|ADDL"
    r"|ADDITIONAL|EXAM\w*|STUDY|PROTOCOL|WORK ?UP|FOLLOW ?UP|RECALL|CALL ?BACK|ASSESSMENT|POST)\b"
)


@dataclass(frozen=True)
class Wording:
    """`side` and `projection` are empty where the text names none, or several."""

    side: str
    projection: str
    modifiers: frozenset[str]
    lone_s: bool  # "S CC" is a spot view in English, but a left one in Italian
    names_exam: bool  # as "MAMMO DIAG LEFT W SPOT" does, which is written on each of the exam's images
    lists_more: bool  # it goes on after "with" or "and", to what only some of the images are


def image_descriptions(header: Dataset) -> dict[str, str]:
    """Return the free text that describes this image, by keyword, without that which names its exam."""
    processing, series, protocol = (
        "AcquisitionDeviceProcessingDescription",
        "SeriesDescription",
        "ProtocolName",
    )
    found = {processing: text(header, processing)}
    for keyword in (series, protocol):
        written = text(header, keyword)
        wording = read_wording(written)
        # Beside a description of one view, a protocol that names no view is the exam's.
        is_vaguer = keyword == protocol and not wording.projection and any(map(_names_view, found.values()))
        if not (wording.names_exam or is_vaguer):
            found[keyword] = written
    return {keyword: written for keyword, written in found.items() if written}


@lru_cache(maxsize=256)
def read_wording(written: str) -> Wording:
    plain = " ".join(re.findall("[A-Z]+", re.sub("[+&]", " AND ", written.upper())))
    for phrase, short in _PHRASES.items():
        plain = re.sub(rf"\b({phrase})\b", short, plain)
    words = plain.split()
    sides = {word for word in words if word in ("L", "R")}
    projections: set[str] = set()
    modifiers = {_MODIFIERS[word] for word in words if word in _MODIFIERS}
    for label in filter(None, map(_LABEL.fullmatch, words)):
        side, prefix, projection, suffix = label.groups()
        sides.update(side or "")
        projections.add(projection)
        modifiers.update(_SHORT_MODIFIERS[part] for part in (prefix, suffix) if part)

    short_words = set(words) & set(_SHORT_MODIFIERS) if len(projections) == 1 else set()
    lone_s = "S" in short_words and not sides
    if lone_s:
        short_words.remove("S")
    modifiers.update(_SHORT_MODIFIERS[word] for word in short_words)

    subject, *additions = _CONJUNCTION.split(plain)
    names_one_view = len(projections) == 1 and any(map(_LABEL.fullmatch, subject.split()))
    lists_more = bool(additions) and not set(subject.split()) & set(_MODIFIERS)  # "SPOT W MAG" is one image
    is_specimen = "SPECIMEN" in subject.split()  # such an exam holds nothing else
    names_exam = not (names_one_view or is_specimen) and bool(
        projections or lists_more or _EXAM_WORD.search(plain)
    )
    return Wording(_only(sides), _only(projections), frozenset(modifiers), lone_s, names_exam, lists_more)


def _names_view(written: str) -> bool:
    return bool(read_wording(written).projection)


def _only(found: set[str]) -> str:
    return found.pop() if len(found) == 1 else ""
