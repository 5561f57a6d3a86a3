import pytest

from fourview.errors import FourviewError
from fourview_gateway.settings import load_settings


def test_flags_then_variables_then_the_file(tmp_path, monkeypatch):
    (config := tmp_path / "f.toml").write_text('dicom_port = 1\nhttp_port = 1\nae_title = "FILE"\n')
    monkeypatch.setenv("FOURVIEW_DICOM_PORT", "2")
    monkeypatch.setenv("FOURVIEW_HTTP_PORT", "2")
    monkeypatch.setenv("FOURVIEW_DESTINATIONS", "A@[::1]:104, stow+http://user:password@pacs/dicom-web")
    settings = load_settings(config, dicom_port=3, http_port=None)
    assert (settings.dicom_port, settings.http_port, settings.ae_title) == (3, 2, "FILE")
    assert [destination.kind for destination in settings.destinations] == ["dicom", "stow"]
    assert "password" not in repr(settings) + settings.destinations[1].name


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"dicom_prot": 1}, "dicom_prot: no such setting"),
        ({"dicom_port": 70000}, "dicom_port"),
        ({"ae_title": "A" * 17}, "ae_title"),
        ({"engine": "fast"}, "engine"),
        ({"quiet_seconds": "nan"}, "quiet_seconds"),
        ({"destinations": ["pacs:104"]}, "destinations.0: expected AET@host:port"),
        ({"destinations": ["A@b:1", "A@b:1"]}, "twice"),
        ({"allowed_callers": ["PACS"]}, "allowed_callers.0: expected AET@address"),
        ({"dicom_host": "0.0.0.0"}, "allowed_callers must list"),
        ({"http_host": "0.0.0.0"}, "http_token must be set"),
        ({"http_token": "short"}, "http_token"),
        ({"https": True}, "tls_certificate"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(flags, message):
    with pytest.raises(FourviewError, match=message):
        load_settings(**flags)


def test_a_misspelt_variable_is_refused(monkeypatch):
    monkeypatch.setenv("FOURVIEW_DESTINATON", "A@b:1")
    with pytest.raises(FourviewError, match="FOURVIEW_DESTINATON"):
        load_settings()
