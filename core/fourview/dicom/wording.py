"""What free text such as "L MLO", "RCCID" or "left cranio-caudal spot" says about an image."""

import re
from dataclasses import dataclass

_PHRASES = {
    r"(EXAGGERATED )?CRANIO ?CAUDAL EXAGGERATED|EXAGGERATED (CRANIO ?CAUDAL|CC)": "XCC",
    r"CRANIO ?CAUDAL": "CC",
    r"MEDIO ?LATERAL OBLIQUE": "MLO",
    r"MEDIO ?LATERAL": "ML",
    r"LATERO ?MEDIAL": "LM",
    r"IMPLANTS? DISPLACED|EKLUND": "ID",
    r"LEFT|LT": "L",
    r"RIGHT|RT": "R",
}
# ACR labels: side, magnification or spot, projection, then implant-displaced or rolled.
_LABEL = re.compile(r"([LR])??([MS])??(CC|MLO|ML|LM|LMO|XCC[LM]?|FB|SIO)(ID|R[LMSI])?")
_MODIFIERS = {
    "M": "magnification",
    "MAG": "magnification",
    "MAGNIFICATION": "magnification",
    "MAGNIFIED": "magnification",
    "S": "spot compression",
    "SPOT": "spot compression",
    "ID": "implant displaced",
    "SPECIMEN": "specimen",
    "BIOPSY": "biopsy",
    "STEREO": "biopsy",
    "CLEAVAGE": "cleavage",
    "TANGENTIAL": "tangential",
    "ROLLED": "rolled",
}


@dataclass(frozen=True)
class Wording:
    """`side` and `projection` are empty where the text names none, or several."""

    side: str
    projection: str
    modifiers: frozenset[str]


def read_wording(text: str) -> Wording:
    text = " ".join(re.findall("[A-Z]+", text.upper()))
    for phrase, short in _PHRASES.items():
        text = re.sub(rf"\b({phrase})\b", short, text)
    sides, projections, modifiers = set(), set(), set()
    for word in text.split():
        if word in ("L", "R"):
            sides.add(word)
        elif label := _LABEL.fullmatch(word):
            side, prefix, projection, suffix = label.groups()
            sides.update(side or "")
            projections.add(projection)
            modifiers.update(_MODIFIERS.get(part, "rolled") for part in (prefix, suffix) if part)
        elif len(word) > 1 and word in _MODIFIERS:
            modifiers.add(_MODIFIERS[word])
    return Wording(_only(sides), _only(projections), frozenset(modifiers))


def _only(found: set[str]) -> str:
    return found.pop() if len(found) == 1 else ""
