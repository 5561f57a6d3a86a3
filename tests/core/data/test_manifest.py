import csv
from dataclasses import replace
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fourview.data import splits
from fourview.data.manifest import Entry, by_study, merge_manifests, read_manifest, write_manifest
from fourview.errors import FourviewError
from fourview.types import View

CLEAN = "patient_id,study_id,path,laterality,view,label\n007,s1,a/1.png,L,CC,1\n007,s1,a/2.png,R,MLO,0\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "manifest.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_manifest(tmp_path / "manifest.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Screening, 2024\n\n" + CLEAN.replace("\n", "\n,,,,,\n"),
        CLEAN.replace("patient_id", "Patient ID").replace(",L,CC,1", ",Left,cc,1.0").replace("a/", "a\\"),
        CLEAN.replace(",L,CC,1", ",\uff2c,CC.,1.00E+00"),
        CLEAN + CLEAN.splitlines()[1],
    ],
)
def test_as_people_save_it(read, text):
    assert read(text) == read(CLEAN)
    assert read(text)[0].patient_id == "007"


def test_excel(read, tmp_path):
    book = openpyxl.Workbook()
    for line in ["Title", *CLEAN.splitlines()]:
        book.active.append([int(cell) if cell in "01" else cell for cell in line.split(",")])
    book.save(tmp_path / "manifest.xlsx")
    assert read_manifest(tmp_path / "manifest.xlsx") == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("MLO", "ML"), "row 3: view is 'ML'"),
        (CLEAN.replace("CC,1", "CC,2"), "row 2: label is '2'"),
        (CLEAN.replace("R,MLO", "L,MLO"), "row 3: the label differs"),
        (CLEAN.replace("2.png", "1.png"), "row 3: an earlier row says otherwise"),
        (CLEAN.replace("s1,a/2", ",a/2"), "row 3: study_id is empty"),
        (CLEAN.replace("laterality", "breast"), "no column named laterality"),
        (CLEAN.replace("007,s1,a/2", "7,s1,a/2"), "row 3: patient_id or study_id is spelled differently"),
        (CLEAN.replace("007", "1.23457E+11"), "row 2: patient_id is '1.23457E.11'; that is a rounded number"),
        (CLEAN.replace("s1,a/2", "S1,a/2"), "row 3: patient_id or study_id is spelled differently"),
        (CLEAN.replace("label", "label,source").replace("CC,1", "CC,1,Bonn"), "row 3: source is empty"),
        (CLEAN.replace("007", "Müller").encode("cp850"), "save it as CSV UTF-8"),
        (CLEAN.replace("007", "Łódź").encode("cp1250"), "save it as CSV UTF-8"),
        (CLEAN.replace("007", "Białystok").encode("cp1250"), "save it as CSV UTF-8"),
        (CLEAN.replace("007", "Тверь").encode("cp1251"), "save it as CSV UTF-8"),
        (CLEAN.replace("007", "東京").encode("shift_jis"), "save it as CSV UTF-8"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(FourviewError, match=message):
        read(text)


def with_sources(*sources):
    """Return a manifest of one exam, with a row for each source."""
    rows = (
        f"1,s,{view}.png,{view.side},{view.projection},0,{source}\n"
        for view, source in zip(View, sources, strict=False)
    )
    return "patient_id,study_id,path,laterality,view,label,source\n" + "".join(rows)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_a_short_sheet_with_one_accented_word_is_read_right(read, encoding):
    for word in [
        "Münster",
        "Hôpital",
        "São",
        "Århus",
        "Tromsø",
        "Straße",
        "Ñuñoa",
        "É",
        "cœur",
        "O\u2019Neil",
    ]:
        assert read(with_sources(word).encode(encoding))[0].source == word


@given(
    st.text(st.characters(categories=["L", "N", "Sc", "So"]), min_size=1),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_unicode_is_never_refused_or_garbled(read, word, encoding):
    assert read(with_sources(word).encode(encoding))[0].source == word


@pytest.mark.parametrize(
    "variant", ["MÜNSTER", "münster", "Mu\u0308nster", "Munster", "Münster.", "Münster\xa0."]
)
@pytest.mark.parametrize("row", [0, 3])
def test_a_variant_of_a_source_does_not_split_the_exam(read, variant, row):
    sources = ["Münster"] * 4
    sources[row] = variant
    (study,) = by_study(read(with_sources(*sources)))
    assert {entry.patient for entry in study} == {"Münster/1"}


def test_merging_joins_the_spellings_of_a_source_and_keeps_other_sources_apart(tmp_path):
    paths = []
    for source, encoding in (
        ("Münster", "cp1252"),
        ("münster", "utf-16"),
        ("Münster 2", "utf-8"),
        ("", "utf-8"),
    ):
        paths.append(tmp_path / str(len(paths)) / "manifest.csv")
        paths[-1].parent.mkdir()
        paths[-1].write_text(with_sources(source), encoding)
    assert [entry.source for entry in merge_manifests(paths)] == ["Münster", "Münster", "Münster 2", ""]


@given(st.text("=+-@'a,\";", min_size=1))
def test_text_stays_text_and_comes_back(tmp_path, name):
    entries = [Entry(name, "s", tmp_path / "a.png", View.LCC, 1)]
    write_manifest(entries, tmp_path / "manifest.csv")
    assert read_manifest(tmp_path / "manifest.csv") == entries
    assert list(csv.reader((tmp_path / "manifest.csv").read_text().splitlines()))[1][0][0] not in "=+-@"


@given(st.lists(st.booleans(), min_size=5, max_size=60), st.integers(2, 5), st.integers(0, 9), st.randoms())
def test_folds_are_whole_stratified_and_blind_to_order(labels, count, seed, random):
    entries = [
        Entry(str(i), "s", Path(), View(view), int(label))
        for i, label in enumerate(labels)
        for view in ("LCC", "LMLO")
    ]
    folds = splits.make_folds(entries, count, seed)
    assert sorted(patient for fold in folds for patient in fold) == sorted(
        {entry.patient for entry in entries}
    )
    cancers = [len({entry.patient for entry in entries if entry.label} & fold) for fold in folds]
    assert max(cancers) - min(cancers) <= 1
    assert splits.make_folds(random.sample(entries, len(entries)), count, seed) == folds
    assert len(splits.draw_patients(entries, 0.2, seed)) == pytest.approx(0.2 * len(labels), abs=0.51)


def test_a_patient_on_both_sides_of_a_split_is_refused():
    entry = Entry("7", "s", Path(), View.LCC, 0, {"split": "train"})
    with pytest.raises(FourviewError, match="patient 7 is in both the train and test splits"):
        splits.listed_splits([entry, replace(entry, extra={"split": "test"})])
