from datetime import date, datetime

import numpy as np
import openpyxl
import pytest

from fourview.errors import FourviewError
from fourview.evaluation.flow import count_flow
from fourview.evaluation.join import join
from fourview.evaluation.outcomes import OutcomeRules, read_outcomes
from fourview.evaluation.scores import read_scores

EXAMS = [
    ("007", "A1", "20210301"),
    ("007", "A2", "20230301"),
    ("007", "A3", "20240301"),
    ("8", "B1", "20230301"),
]
SCORES = [
    {"patient_id": patient, "accession": accession, "study_date": day, "left_score": 0.5, "right_score": 0.2}
    for patient, accession, day in EXAMS
]
REST = {"unlisted_negative": True}


@pytest.fixture
def labels(tmp_path):
    """Return a function from a sheet to each exam's labels: the exam's, the left breast's and the right's."""

    def read(content, **rules):
        path = content
        if isinstance(content, str | bytes):
            (path := tmp_path / "outcomes.csv").write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        found = join(read_scores(SCORES), read_outcomes(path, OutcomeRules(**rules))).labels
        rows = np.column_stack([found.exams, found.breasts])
        return " ".join("".join("?" if np.isnan(label) else str(int(label)) for label in row) for row in rows)

    return read


@pytest.mark.parametrize(
    ("sheet", "rules", "expected"),
    [
        ("accession,side,cancer\nA2,L,1\nA2,R,0\nb1,R,0", {}, "??? 110 ??? ??0"),
        ("accession,side,cancer\nB1,R,0", REST, "000 000 000 000"),
        ("mrn,side,result\n7,L,Benign\n8,R,malignant", REST, "000 000 000 101"),
        ("mrn,dx date,pathology\n7,2023-04-23,benign\n8,2023-04-23,malignant", REST, "000 000 000 1??"),
        (
            "mrn,DOB,recalled,ER,histology,stage\n8,1960-04-23,no,negative,Ductal,T2 N1 M0",
            REST,
            "000 000 000 1??",
        ),
        ("accession,cancer,biopsy date\nA2,1,2023-04-23\nB1,0,", {}, "??? 1?? ??? 000"),
        ("mrn,side,dx date\n8,L,03.01.2023", {**REST, "date_order": "mdy"}, "000 000 000 110"),
        ("mrn,side,dx date\n8,L,03.01.2023", REST, "000 000 000 ???"),
        ("accession,side,cancer\nA2,Right,yes\nB1,,no", {}, "??? 101 ??? 000"),
        ("accession,side,cancer\nA2,bilateral,1\nB1,L,1\nB1,R,", {}, "??? 111 ??? 11?"),
        ("accession,cancer\nA2,1\nB1,0\nA1,unknown", REST, "??? 1?? 000 000"),
        ("accession,side\nA2,L", REST, "000 110 000 000"),
        ("mrn,cancer\n7,0\n8,1", {}, "000 000 000 1??"),
        ("mrn,cancer\n7,1", REST, "??? ??? ??? 000"),
        ("mrn,exam date,cancer\n7,2023-03-01,1\n7,2021-03-01,0\n8,2020-01-01,1", {}, "000 1?? ??? ???"),
        ("mrn,side,dx date\n7,L,2023-04-23", REST, "000 110 ??? 000"),
        ("mrn,side,dx date\n7,L,2023-04-23\n8,,", {}, "000 110 ??? 000"),
        ("mrn,side,dx date\n7,L,2023-04-23", {**REST, "follow_up_months": 36}, "110 110 ??? 000"),
        ("mrn,side,dx date\n7,L,2023-04-23\n7,R,2024-06-01", REST, "000 110 1?1 000"),
        ("mrn,side,dx date\n8,L,2024-03-01", REST, "000 000 000 110"),
        ("mrn,side,dx date\n8,L,2024-03-02", REST, "000 000 000 000"),
        (
            "mrn,side,dx date\n8,L,2023-03-01",
            {**REST, "complete_until": date(2024, 12, 31)},
            "000 000 ??? 110",
        ),
        ("mrn,accession,side,dx date\n7,BIOPSY9,R,2023-04-23\n8,,L,2023-05-01", REST, "000 101 ??? 110"),
        ("mrn,accession,cancer\n8,B0,1\n7,A1,0", {}, "000 ??? ??? ???"),
        ("mrn,side,dx date\n8,L,03/01/2023", {**REST, "date_order": "mdy"}, "000 000 000 110"),
        ("mrn,side,dx date\n8,L,03/01/2023", {**REST, "date_order": "dmy"}, "000 000 000 ???"),
        (
            "mrn,surgery,cancer\n(id),,(0/1)\n8,Total mastectomy,1\n,,2\nExported on 3 May",
            {},
            "??? ??? ??? 1??",
        ),
        ("Registry\n\nPatient;MRN;Cancer\nDoe;8;1\n;;\nTotal;;1", {}, "??? ??? ??? 1??"),
    ],
)
def test_a_sheet_labels_the_exams(labels, sheet, rules, expected):
    assert labels(sheet, **rules) == expected


@pytest.mark.parametrize(
    "written",
    [
        *(
            "2023-04-23",
            "20230423",
            "2023/4/23",
            "23/04/2023",
            "4/23/23",
            "23.04.2023",
            "23-Apr-23",
            "23APR2023",
        ),
        *("April 23, 2023", "Sunday, 23rd April 2023", "45039", "2023-04-23T10:00:00Z", "4/23/2023 1:05 PM"),
    ],
)
def test_a_date_in_its_usual_spellings(written):
    assert read_outcomes([{"mrn": 1, "dx_date": written}]).diagnosis_dates.tolist() == [date(2023, 4, 23)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_sheet_as_windows_saves_it(labels, encoding):
    assert labels("MRN\tCancer\tSite\r\n8\tYes\tMünster\r\n".encode(encoding)) == "??? ??? ??? 1??"


def test_a_workbook_with_its_data_on_a_second_tab(labels, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["MRN", "the patient's number"])
    for row in (["Cancers"], ["MRN", "Side", "Diagnosed"], [7, "L", datetime(2023, 4, 3)], ["Total", 1]):
        (book["2023"] if "2023" in book else book.create_sheet("2023")).append(row)
    book.save(tmp_path / "registry.xlsx")
    assert labels(tmp_path / "registry.xlsx", **REST) == "000 110 ??? 000"
    book.copy_worksheet(book["2023"]).title = "2024"
    book.save(tmp_path / "registry.xlsx")
    with pytest.raises(FourviewError, match="on the tabs '2023', '2024'"):
        labels(tmp_path / "registry.xlsx", **REST)


@pytest.mark.parametrize("other", [[["MRN", "Diagnosed"], [8, "2023-04-23"]], [["MRN", "Name"], [8, "Doe"]]])
def test_a_second_tab_with_fewer_columns_is_refused(labels, tmp_path, other):
    book = openpyxl.Workbook()
    for title, rows in {"a": other, "b": [["MRN", "Side", "Diagnosed"], [7, "L", "2023-04-23"]]}.items():
        tab = book.create_sheet(title)
        for row in rows:
            tab.append(row)
    book.save(tmp_path / "registry.xlsx")
    with pytest.raises(FourviewError, match="on the tabs 'a', 'b'"):
        labels(tmp_path / "registry.xlsx", **REST)


@pytest.mark.parametrize(
    ("last", "is_data"),
    [
        *((row, True) for row in (",SUM0012,", ",SUM 0012,", "Sum,12,", "Sum,P1,R", "Total,12,R")),
        *((row, False) for row in ("Total,12,", "Sum,,1", ",Sum,", ",Total: 1,", "Total,,1 left")),
    ],
)
def test_a_patient_is_not_taken_for_a_total(tmp_path, last, is_data):
    (tmp_path / "o.csv").write_text(f"Surname,MRN,Side\nLee,8,L\n{last}\n")
    assert len(read_outcomes(tmp_path / "o.csv", OutcomeRules(**REST)).labels) == 1 + is_data


def test_an_id_that_may_have_lost_its_zeros_is_refused():
    scores = read_scores([{"patient_id": patient, "score": 0.5} for patient in ("0123", "123")])
    rows = [{"mrn": "123", "cancer": 1}, {"mrn": "0123", "cancer": 0}]
    assert join(scores, read_outcomes(rows)).labels.exams.tolist() == [0, 1]
    with pytest.raises(FourviewError, match="123 is ambiguous, since it may be 0123"):
        join(scores, read_outcomes(rows[:1]))


def test_one_breasts_row_is_enough_where_only_that_breast_is_scored():
    scores = read_scores([{"patient_id": 1, "left_score": 0.5}, {"patient_id": 2, "score": 0.5}])
    outcomes = read_outcomes([{"mrn": patient, "side": "L", "cancer": 0} for patient in (1, 2)])
    assert join(scores, outcomes).exams.exams.tolist() == [0]


@pytest.mark.parametrize(
    ("row", "left_out", "outside"),
    [
        ({"accession": "B1", "dx_date": "2023-02-25"}, 1, 0),
        ({"mrn": "8", "dx_date": "2023-02-25"}, 0, 1),
        ({"mrn": "8", "dx_date": "2025-02-25"}, 0, 1),
        ({"mrn": "7", "dx_date": "2023-04-23"}, 0, 0),
    ],
)
def test_a_cancer_that_labels_no_exam_is_counted(row, left_out, outside):
    flow = count_flow(join(read_scores(SCORES), read_outcomes([row], OutcomeRules(**REST))))
    assert sum(loss.cancers for loss in flow.losses) == left_out
    assert flow.cancers_outside_follow_up == len(list(flow.unused_cancer_warnings())) == outside


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("mrn,dx date\n7,03/04/2025\n8,05/06/2025", "row 2: diagnosis_date is '03/04/2025'.*--date-order"),
        ("mrn,dx date\n7,23/04/2025\n8,04/23/2025", "row 3: diagnosis_date is '04/23/2025'"),
        ("mrn,dx date\n7,2025-04", "expected a whole date"),
        ("mrn,side,dx date\n7,L,", "is it a cancer"),
        ("mrn,cancer,date\n7,1,2023-04-23", "which date is date"),
        ("mrn,side\n7,L", "--unlisted-negative"),
        ("mrn,cancer\n8,4", "row 2: label is '4'"),
        ("mrn,cancer\n8,1\n8,0", "row 3: the label differs"),
        ("mrn,cancer\n,1\n8,0", "row 2: patient_id is empty"),
        ("mrn,cancer\n1.23E+11,1", "rounded number"),
        ("mrn,accession,cancer\n8,A1,1", "another patient's"),
        ("mrn,accession,cancer\n8,B1,0\n999,A1,1", "row 3: the exam with this accession is another"),
        ("mrn,accession,cancer\n999,A1,1", "another patient's"),
        ("mrn,cancer_left,cancer_right\n7,0,0\n8,1,0", "going by cancer_left and cancer_right"),
        ("mrn,has cancer\n7,\n8,yes", "going by has_cancer"),
        ("mrn,dx date,Befund\n7,2023-04-23,benign", "going by befund"),
        ("mrn,result\n7,B2 benign\n8,malignant", "row 2: result is 'B2 benign'"),
        ("mrn,cancer,DxDt\n8,1,43617", "which date is dxdt"),
        ("mrn,cancer,found\n8,1,1 June 2019", "which date is found"),
        ("mrn,accession,cancer,biopsy date\n8,,1,2019-06-01\n7,A1,0,", "which date is biopsy_date"),
        ("mrn,dx date\n7,1 99999999999999999999 2023", "expected a whole date"),
        ("name,cancer\nDoe,1", "no column named study_id or accession or patient_id"),
        ("mrn,cancer\nPlzeň1,1".encode("cp1250"), "save it as CSV UTF-8"),
    ],
)
def test_doubt_is_refused_by_name(labels, sheet, message):
    with pytest.raises(FourviewError, match=message):
        labels(sheet)
