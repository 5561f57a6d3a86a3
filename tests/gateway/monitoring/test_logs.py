import contextlib
import json
import logging

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fourview.errors import FourviewError
from fourview_gateway.monitoring import logs

log = logging.Logger("test")  # outside the tree of loggers, where pytest adds a handler that raises


class SpeechlessError(FourviewError):
    def __str__(self):
        raise RuntimeError


@pytest.fixture
def logged(monkeypatch, tmp_path):
    """Sets up the service's log. Yields a function that returns its new messages."""
    path = tmp_path / "log"
    monkeypatch.setattr(logging.root, "handlers", [])
    with path.open("w") as stream, path.open() as lines:
        with contextlib.redirect_stderr(stream):
            logs.configure_logging(as_json=True)
        monkeypatch.setattr(log, "handlers", logging.root.handlers[:])
        yield lambda: [json.loads(line)["message"] for line in lines]


@given(st.text(st.characters(exclude_categories=())))
@example("A\ud800^B")
def test_any_errors_text_can_be_stored_and_sent(text):
    for error in (FourviewError(text), OSError(5, text), ValueError(text)):
        assert logs.safe_text(error).encode().decode() == logs.safe_text(error)
        comment = logs.error_comment(error)
        assert len(comment) <= 64 and comment.isascii() and comment.isprintable() and "\\" not in comment


def test_an_error_without_usable_text_is_named_by_its_type():
    assert logs.safe_text(SpeechlessError()) == "SpeechlessError"
    assert logs.safe_text(OSError(5, b"bytes")) == "OSError"


def test_the_log_takes_any_message(logged):
    log.error("from %s", "A\ud800", exc_info=FourviewError("\udc80"))
    log.error("from %s", SpeechlessError())
    first, second = logged()
    assert first == "from A?: ?" and second.startswith("a message from test_logs.py")


def test_a_repeated_warning_is_limited_and_counted(logged, monkeypatch):
    now = 0
    monkeypatch.setattr(logs, "monotonic", lambda: now)

    def warn(times):
        for number in range(times):
            log.warning("failure %d", number)
            log.info("progress")

    warn(1000)
    log.warning("something else")
    messages = logged()
    assert messages.count("progress") == 1000
    assert [m for m in messages if m != "progress"] == [
        *(f"failure {n}" for n in range(20)),
        "something else",
    ]
    now = 60
    warn(1)
    assert logged()[0] == "failure 0 (980 lines like this were left out)"
