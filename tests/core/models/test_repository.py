import subprocess
import sys

import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st

from fourview.errors import FourviewError
from fourview.models.repository import CONFIG_FILE, active_versions
from fourview.triton.config import onnx_config, plan_config

DECOY = "\nversions: [9]\n"


def active(folder, text, versions=(1, 2, 9)):
    for number in versions:
        (folder / "fvnet" / str(number)).mkdir(parents=True, exist_ok=True)
    (folder / "fvnet" / CONFIG_FILE).write_bytes(text if isinstance(text, bytes) else text.encode())
    return active_versions(folder)["fvnet"].name


@given(
    st.sampled_from([onnx_config, plan_config]), st.integers(1, 2), st.booleans(), st.booleans(), st.text()
)
def test_any_spelling_of_a_config_names_its_version(engine, tmp_path, make, version, one_line, short, words):
    card = engine.cards["fvnet"].model_copy(update={"version": str(version), "backbone": words + DECOY})
    text = text_format.MessageToString(make(card), as_one_line=one_line, use_short_repeated_primitives=short)
    assert active(tmp_path, text) == str(version)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_a_config_that_was_edited_by_hand(tmp_path, encoding):
    text = """# für später: versions: [9]
    instance_group [ { count: 2, kind: KIND_GPU, gpus: [ 0, 1 ] } ]
    version_policy: { specific: { versions: [ 2 ] } }
    """
    assert active(tmp_path, text.replace("\n", "\r\n").encode(encoding)) == "2"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no version that exists"),
        ("version_policy { latest { num_versions: 1 } }", "no version that exists"),
        ("version_policy { specific { versions: [3] } }", "no version that exists"),
        ("version_policy { specific { versions: [1, 2] } }", "2 versions, not one"),
        ("version_policy { specific { versions: [1]", "not a Triton config"),
        (b"\xff\x00\x01", "not a Triton config"),
    ],
)
def test_a_config_without_one_version_is_refused(tmp_path, text, message):
    with pytest.raises(FourviewError, match=message):
        active(tmp_path, text)


def test_reading_a_repository_does_not_load_grpc(repository):
    code = f"""if True:
        import pathlib, sys, fourview.api, fourview.models.repository as module
        print(*module.active_cards(pathlib.Path({str(repository)!r})), "grpc" in sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "fvnet dualview False\n"
