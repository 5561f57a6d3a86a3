"""The request that stores DICOM files through STOW-RS, and the answer to it (PS3.18 section 10.5)."""

import json
import secrets
from dataclasses import dataclass
from xml.etree import ElementTree

_STORED, _FAILED, _OTHER_FAILURES = _SEQUENCES = "00081199", "00081198", "0008119A"
_INSTANCE_UID, _FAILURE_REASON = "00081155", "00081197"

_Sequences = dict[str, list[dict[str, str]]]  # each sequence's items, with the first value of each tag


@dataclass(frozen=True)
class StowAnswer:
    stored_uids: list[str]
    failure_reasons: list[int | None]


def stow_request(*files: bytes) -> tuple[dict[str, str], bytes]:
    """Return the headers and body that store these DICOM files."""
    boundary = secrets.token_hex(16)
    headers = {
        "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
        "Accept": "application/dicom+json",
    }
    opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    return headers, b"".join([*(opening + file + b"\r\n" for file in files), f"--{boundary}--\r\n".encode()])


def read_stow_answer(body: bytes) -> StowAnswer:
    """Return what a body of DICOM JSON or XML lists. Any other body lists nothing."""
    try:
        sequences = _from_xml(body) if body.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"<" else _from_json(body)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, ElementTree.ParseError):
        sequences = {}
    failures = sequences.get(_FAILED, []) + sequences.get(_OTHER_FAILURES, [])
    reasons = [item.get(_FAILURE_REASON, "") for item in failures]
    return StowAnswer(
        [item.get(_INSTANCE_UID, "") for item in sequences.get(_STORED, [])],
        [int(reason) if reason.isdecimal() else None for reason in reasons],
    )


def _from_json(body: bytes) -> _Sequences:
    answer = json.loads(body)
    if isinstance(answer, list):  # the JSON model allows an array of data sets
        answer = answer[0]
    return {
        tag.upper(): [
            {inner: str(value["Value"][0]) for inner, value in (item or {}).items() if value.get("Value")}
            for item in sequence.get("Value") or []
        ]
        for tag, sequence in answer.items()
        if tag.upper() in _SEQUENCES
    }


def _from_xml(body: bytes) -> _Sequences:
    return {
        sequence.get("tag", "").upper(): [
            {element.get("tag", ""): element.findtext("{*}Value", "").strip() for element in item}
            for item in sequence.iterfind("{*}Item")
        ]
        for sequence in ElementTree.fromstring(body.strip())
    }
