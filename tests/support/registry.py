"""A made-up screening programme: its score file, as `fourview score` writes it, and its outcomes."""

import csv
from datetime import date, timedelta

import numpy as np

from fourview.archive.columns import COLUMNS
from fourview.result import RESEARCH_NOTICE


def write_programme(folder, count, prevalence=0.007, devices=4, seed=0):
    """Write scores.csv, and outcomes.csv with one row a breast. Each patient has two exams."""
    random = np.random.default_rng(seed)
    cancers = random.random((count, 2)) < prevalence / 2
    scores = (1 / (1 + np.exp(5 - random.normal(2.2 * cancers, 1)))).round(6).tolist()
    recalled = (random.random(count) < np.where(cancers.any(axis=1), 0.8, 0.08)).tolist()
    folder.mkdir(exist_ok=True)
    with (folder / "scores.csv").open("w") as first, (folder / "outcomes.csv").open("w") as second:
        rows, outcomes = csv.DictWriter(first, COLUMNS), csv.writer(second)
        rows.writeheader()
        outcomes.writerow(
            ("MRN", "Accession", "Side", "Cancer", "Diagnosis date", "Density", "Site", "Recalled")
        )
        for exam, found in enumerate(cancers.tolist()):
            patient = exam // 2
            day = date(2020, 1, 1) + timedelta(patient % 700 + 730 * (exam % 2))
            row = {"study_uid": f"1.2.826.0.1.3680043.8.498.{10**30 + exam}", "patient_id": f"{patient:09}"}
            row |= {"accession": f"A{exam}", "study_date": f"{day:%Y%m%d}", "age": 38 + patient % 41}
            row |= {"manufacturer": f"Maker {exam % devices % 3}", "device_model": f"Model {exam % devices}"}
            row |= {"path": f"/archive/{patient}/{exam}/LCC.dcm", "notices": RESEARCH_NOTICE}
            for side, score, cancer in zip(("left", "right"), scores[exam], found, strict=True):
                fields = {"score": score, "flagged": score >= 0.035, "threshold": 0.035, "logit": score - 5}
                fields |= {"model": "fvnet", "model_version": 1, "percentile": 100 * score}
                if exam % 97 == 0:
                    fields = {"reason": "no usable CC image"}
                row |= {f"{side}_{name}": value for name, value in fields.items()}
                diagnosed = f"{day + timedelta(20):%d/%m/%Y}" if cancer else ""
                details = "ABCD"[patient % 4], f"Site {patient % 5}", int(recalled[exam])
                outcomes.writerow((patient, f"A{exam}", side, int(cancer), diagnosed, *details))
            rows.writerow(row | {"score": max(scores[exam]) if exam % 97 else None})
    return folder / "scores.csv", folder / "outcomes.csv"
