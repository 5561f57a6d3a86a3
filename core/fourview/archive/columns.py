"""The columns of an archive job's CSV and Parquet files."""

from fourview.data.result_rows import IMAGE_COLUMNS, result_row
from fourview.result import Result
from fourview.types import Side

_BREAST_FIELDS = {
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
    **{f"{side.word}_{name}": kind for name, kind in _BREAST_FIELDS.items() for side in Side},
    "path": str,
    "skipped": int,
    "notes": str,
    "demo": bool,
    "notices": str,
    **IMAGE_COLUMNS,
    "score": float,
}


def to_row(result: Result) -> dict[str, object]:
    """Return the result's value for each of `COLUMNS`."""
    paths = [stack[0].path for stack in result.views.values()] + [image.path for image in result.skipped]
    return result_row(
        result,
        COLUMNS,
        path=next(iter(paths), None),
        skipped=len(result.skipped),
        notes="; ".join(result.notes),
    )
