"""A result as one row of a table."""

from fourview.result import Result
from fourview.types import Side

_OF_A_BREAST = {
    "score": float,
    "flagged": bool,
    "reason": str,
    "model": str,
    "model_version": str,
    "logit": float,
    "threshold": float,
    "percentile": float,
    "calibrated": bool,
}
COLUMNS: dict[str, type] = {
    "study_uid": str,
    "patient_id": str,
    "status": str,
    **{f"{side.word}_{name}": kind for name, kind in _OF_A_BREAST.items() for side in Side},
    "path": str,
    "skipped": int,
    "notes": str,
    "demo": bool,
    "notices": str,
}


def to_row(result: Result) -> dict[str, object]:
    paths = [stack[0].path for stack in result.views.values()] + [image.path for image in result.skipped]
    cells: dict[str, object] = {
        "study_uid": result.study_uid,
        "patient_id": result.patient_id,
        "status": result.status,
        "path": next(iter(paths), None),
        "skipped": len(result.skipped),
        "notes": "; ".join(result.notes),
        "demo": result.demo,
        "notices": " ".join(result.notices),
    }
    for side, breast in result.breasts.items():
        cells |= {f"{side.word}_{name}": value for name, value in breast}
    return {name: cells[name] for name in COLUMNS}
