"""What free text such as "L MLO", "RCCID" or "left cranio-caudal spot" says about an image."""

import re
from dataclasses import dataclass
from functools import lru_cache

_PHRASES = {
    r"(EXAGGERATED )?CRANIO ?CAUDAL EXAGGERATED|EXAGGERATED (CRANIO ?CAUDAL|CC)": "XCC",
    r"CRANIO ?CAUDAL": "CC",
    r"MEDIO ?LATERAL OBLIQUE": "MLO",
    r"MEDIO ?LATERAL": "ML",
    r"LATERO ?MEDIAL": "LM",
    r"IMPLANTS? DISPLACED|EKLUND": "ID",
    r"S VIEW": "VIEW",  # a product, not a spot view
    r"LEFT|LT": "L",
    r"RIGHT|RT": "R",
}
# ACR labels: side, magnification or spot, projection, then implant-displaced or rolled.
_LABEL = re.compile(r"([LR])??([MS])??(CC|MLO|ML|LM|LMO|XCC[LM]?|FB|SIO)(ID|R[LMSI])?")
_MODIFIERS = {
    "MAG": "magnification",
    "MAGNIFICATION": "magnification",
    "MAGNIFIED": "magnification",
    "SPOT": "spot compression",
    "SPECIMEN": "specimen",
    "BIOPSY": "biopsy",
    "STEREO": "biopsy",
    "CLEAVAGE": "cleavage",
    "TANGENTIAL": "tangential",
    "ROLLED": "rolled",
}
# These count only beside a projection.
_SHORT_MODIFIERS = {
    "M": "magnification",
    "S": "spot compression",
    "ID": "implant displaced",
    "AT": "axillary tail",
    "CV": "cleavage",
    **dict.fromkeys(("RL", "RM", "RS", "RI"), "rolled"),
}


@dataclass(frozen=True)
class Wording:
    """`side` and `projection` are empty where the text names none, or several."""

    side: str
    projection: str
    modifiers: frozenset[str]


@lru_cache(maxsize=256)
def read_wording(text: str) -> Wording:
    text = " ".join(re.findall("[A-Z]+", text.upper()))
    for phrase, short in _PHRASES.items():
        text = re.sub(rf"\b({phrase})\b", short, text)
    sides: set[str] = set()
    projections: set[str] = set()
    modifiers: set[str] = set()
    for word in text.split():
        if word in ("L", "R"):
            sides.add(word)
        elif label := _LABEL.fullmatch(word):
            side, prefix, projection, suffix = label.groups()
            sides.update(side or "")
            projections.add(projection)
            modifiers.update(_SHORT_MODIFIERS[part] for part in (prefix, suffix) if part)
        elif word in _MODIFIERS:
            modifiers.add(_MODIFIERS[word])
    if len(projections) == 1:
        modifiers.update(_SHORT_MODIFIERS[word] for word in text.split() if word in _SHORT_MODIFIERS)
    return Wording(_only(sides), _only(projections), frozenset(modifiers))


def _only(found: set[str]) -> str:
    return found.pop() if len(found) == 1 else ""
