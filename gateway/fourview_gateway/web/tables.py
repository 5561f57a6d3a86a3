"""Studies as rows of a table, for the CSV export and for validation."""

from fourview.data.result_rows import real_date, result_row
from fourview.models.scoring import make_result
from fourview.result import BreastScore, Selection
from fourview.types import Side
from fourview_gateway.web.records import ShadowRecord, StudySummary

_STUDY = ("study_uid", "patient_id", "accession", "study_date", "state", "status", "revision")
_BREAST = ("score", "flagged", "percentile", "model", "model_version", "reason")
_EXAM = ("age", "manufacturer", "device_model", "image_kind", "score")
_SHADOW = ("model", "model_version", "score", "left_score", "left_flagged", "right_score", "right_flagged")
LIVE_COLUMNS = (
    *_STUDY,
    *(f"{side}_{name}" for side in Side for name in _BREAST),
    "notices",
    *_EXAM,
    *(f"{side}_threshold" for side in Side),
)
SHADOW_COLUMNS = (*(f"shadow_{name}" for name in _SHADOW), "shadow_agrees", "shadow_demo")


def live_row(study: StudySummary) -> dict[str, object]:
    kinds = sorted({image.kind for stack in study.views.values() for image in stack})
    return result_row(study, LIVE_COLUMNS, study_date=real_date(study.study_date), image_kind="+".join(kinds))


def shadow_row(study: StudySummary, shadow: ShadowRecord) -> dict[str, object]:
    """Return the row that the study would have if this shadow model were live."""
    reason = "the shadow model failed" if shadow.error else "waiting for the shadow model"
    breasts = shadow.breasts or dict.fromkeys(Side, BreastScore(reason=reason))
    notices = make_result(Selection(study_uid=study.study_uid), breasts, shadow.demo).notices
    return live_row(study.model_copy(update={"breasts": breasts, "notices": notices}))


def shadow_cells(study: StudySummary, model: str) -> dict[str, object]:
    """Return the `SHADOW_COLUMNS` of the study's last shadow score: by that model, if one is named."""
    scored = [shadow for shadow in study.shadows if shadow.breasts and model in ("", shadow.model)]
    if not scored:
        return dict.fromkeys(SHADOW_COLUMNS)
    last = scored[-1]
    result = study.model_copy(update={"breasts": last.breasts})
    row = result_row(result, _SHADOW, model=last.model, model_version=last.model_version)
    return dict(zip(SHADOW_COLUMNS, (*row.values(), last.agrees, last.demo), strict=True))
