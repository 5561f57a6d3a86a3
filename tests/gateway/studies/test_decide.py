"""Tables of `decide`'s answers. No socket, disk or sleep is needed."""

import re
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import pytest

from fourview.dicom.image import Decoded, Fault, Image
from fourview.exams.exam import assemble
from fourview.models.card import Card
from fourview.models.scoring import Scored, make_result
from fourview.pixels.settings import Preprocessing
from fourview.result import BreastScore
from fourview.types import Side, View
from fourview_gateway.state.facts import REMOVED, identity_digest
from fourview_gateway.studies import revisions
from fourview_gateway.studies.decide import (
    Decode,
    Ignore,
    Keep,
    LastRevision,
    Mishap,
    Report,
    Retry,
    Revise,
    Score,
    StudyFacts,
    Wait,
    decide,
    on_arrival,
)
from tests.core.exams.test_corrections import FOUR, later
from tests.core.exams.test_exam import picture

TIMING = SimpleNamespace(quiet_seconds=5, incomplete_seconds=300, longest_retry_seconds=60, give_up_hours=4)
CARDS = {"fvnet": Card(model="fvnet", takes="exam", backbone="none", preprocessing=Preprocessing())}
HOURS = 5 * 3600

DOSE = Image(Path("dose"), sop_uid="dose").skip("not_mammogram", "a dose report")
NOTE = Image(Path("note"), sop_uid="note", rejects=("LCC",)).skip("not_mammogram", "rejection note")
RETAKE = later(FOUR[0], decoded=picture(9))
TIMED_OUT = replace(RETAKE, decoded=None, unavailable=Fault("temporary", "time-out"))
DAMAGED = replace(RETAKE, decoded=Decoded(fault=Fault("unreadable", "cut short")))
EXPIRED = [replace(image, unavailable=REMOVED) for image in FOUR]
RENAMED = later(FOUR[0], "LCC", identity=replace(FOUR[0].identity, name="Right^Name"))


def scored(images, logit=0.0):
    breasts = dict.fromkeys(Side, BreastScore(score=0.5, logit=logit))
    return Scored(make_result(assemble("1", images).selection(with_paths=False), breasts, False), [])


def revision(reported=True, **changes):
    digest = revisions.digest(assemble("1", FOUR))
    return replace(
        LastRevision(scored(FOUR).result, digest, identity_digest(FOUR[0]), True, reported), **changes
    )


def study(images=FOUR, **facts):
    """Its last object came at time 0."""
    return StudyFacts("1", images, 0, **facts)


def doubted(images, **facts):
    return study(images, revision=revision(), in_doubt=True, **facts)


FAILED, DOWN = Mishap("no finite score"), Mishap("no answer", engine_down=True)
LONG = {"failures": 9, "failing_since": 0}
TABLE = {
    "no mammogram": (study([DOSE]), 1, Ignore, "ignored", None),
    "not yet decoded": (study([replace(FOUR[0], decoded=None)]), 1, Decode, None, None),
    "three views wait": (study(FOUR[:3]), 1, Wait, "receiving", 300),
    "three views, quiet": (study(FOUR[:3]), 300, Score, None, None),
    "three views, one on its way": (study(FOUR[:3], arriving=True), 300, Wait, "receiving", 300.25),
    "four views at once": (study(), 0, Score, None, None),
    "scored": (study(scored=scored(FOUR)), 1, Revise, "scored", 5),
    "not yet quiet": (study(revision=revision(False)), 4, Keep, "scored", 5),
    "a transfer is not quiet": (study(revision=revision(False), arriving=True), 5, Keep, "scored", 5.25),
    "quiet": (study(revision=revision(False)), 5, Report, "reported", None),
    "a late dose report": (study([*FOUR, DOSE], revision=revision()), 1, Keep, "reported", None),
    "an empty doubt": (doubted(FOUR), 1, Keep, "reported", None),
    "a retake": (doubted([*FOUR, RETAKE]), 1, Score, None, None),
    "a damaged retake": (doubted([*FOUR, DAMAGED]), 1, Score, None, None),
    "a rejection": (doubted([*FOUR, NOTE]), 1, Wait, "receiving", 300),
    "a corrected side": (doubted([*FOUR, later(FOUR[0], view=View.RCC)]), 1, Wait, "receiving", 300),
    "another patient": (doubted([*FOUR, replace(RETAKE, patient_id="Q")]), 1, Wait, "receiving", 300),
    "a corrected name": (doubted([*FOUR, RENAMED], scored=scored([*FOUR, RENAMED])), 1, Revise, "scored", 5),
    "a rescore": (study(revision=revision(), rescore=True), 9, Score, None, None),
    "the same again": (doubted(FOUR, rescore=True, scored=scored(FOUR, 0.05)), 9, Keep, "reported", None),
    "a moved logit": (doubted(FOUR, rescore=True, scored=scored(FOUR, 0.2)), 9, Revise, "scored", 9),
    "late, and more may come": (doubted([*EXPIRED, RETAKE]), 1, Keep, "receiving", 300),
    "late, and alone": (doubted([*EXPIRED, RETAKE]), 300, Keep, "reported", None),
    "renamed after retention": (doubted([*EXPIRED, RENAMED]), 300, Revise, "scored", 300),
    "rejected after retention": (doubted([*EXPIRED, NOTE]), 300, Score, None, None),
    "a time-out": (study([*FOUR, TIMED_OUT]), 1, Retry, "receiving", 1.5),
    "time-outs for minutes": (study([*FOUR, TIMED_OUT], **LONG), 600, Retry, "receiving", 660),
    "time-outs for hours": (study([*FOUR, TIMED_OUT], **LONG), HOURS, Score, None, None),
    "one failure, hours ago": (
        study(mishap=FAILED, failures=1, failing_since=0),
        HOURS,
        Retry,
        "receiving",
        HOURS + 1,
    ),
    "failures for hours": (study(mishap=FAILED, **LONG), HOURS, Revise, "scored", HOURS),
    "given up": (study(revision=revision(False, scored_files="")), HOURS, Report, "set_aside", None),
    "an outage for hours": (study(mishap=DOWN, **LONG), HOURS, Retry, "receiving", HOURS + 0.25),
    "a report that fails": (
        study(revision=revision(False), mishap=FAILED, **LONG),
        HOURS,
        Retry,
        "scored",
        HOURS + 60,
    ),
}


@pytest.mark.parametrize(("facts", "now", "kind", "state", "due_at"), TABLE.values(), ids=TABLE)
def test_decide(facts, now, kind, state, due_at):
    decision = decide(facts, CARDS, TIMING, now)
    assert type(decision) is kind
    assert (getattr(decision, "state", None), getattr(decision, "due_at", None)) == (state, due_at)


def test_an_outage_does_not_count_towards_giving_up():
    assert [decide(study(mishap=mishap), CARDS, TIMING, 1).counts for mishap in (FAILED, DOWN)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("image", "state", "count", "expected"),
    [
        (DOSE, None, 1, ("ignored", False, False)),
        (FOUR[0], "ignored", 2, ("receiving", False, True)),
        (FOUR[0], "receiving", 4, ("receiving", True, True)),
        (FOUR[0], "receiving", 400, ("receiving", False, True)),
        (DOSE, "reported", 5, ("receiving", False, False)),
        (NOTE, "reported", 5, ("receiving", True, True)),
        (replace(FOUR[0], view=None).skip("view", "spot"), "reported", 5, ("receiving", True, True)),
        (replace(FOUR[0], view=None).skip("kind", "raw"), "reported", 5, ("receiving", False, False)),
    ],
)
def test_on_arrival(image, state, count, expected):
    arrival = on_arrival(image, state, count, contradicts=False, now=7)
    assert (arrival.state, arrival.due_at == 7, arrival.raises_doubt) == expected


def test_no_other_module_names_a_state_or_sets_one():
    root = Path(str(files("fourview_gateway")))
    sources = {path.name: path.read_text() for path in root.rglob("*.py") if "migrations" not in path.parts}
    assert [name for name, text in sources.items() if re.search('"(receiving|reported)"', text)] == [
        "decide.py"
    ]
    assigned = [line for text in sources.values() for line in re.findall(r"study\.state\b.* = .*", text)]
    assert assigned and all("= outcome.state" in line for line in assigned)
