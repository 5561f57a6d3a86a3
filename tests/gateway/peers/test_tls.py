import socket
import ssl

import httpx
import pytest

from fourview_gateway.outbound.senders import Parcel, make_sender
from fourview_gateway.peers.addresses import Destination
from fourview_gateway.peers.association import PeerDownError
from tests.gateway.outbound.test_senders import FILES, REPORT
from tests.support.archives import Archive
from tests.support.commands import run, wait_for
from tests.support.phantoms import exam, save


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """An authority, a certificate that it signed for this machine, and a stranger's."""
    folder = tmp_path_factory.mktemp("keys")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    signed = [*leaf, "-CA", folder / "ca.pem", "-CAkey", folder / "ca.key"]
    for name, options in {"ca": [], "ours": signed, "stranger": leaf}.items():
        files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"]
        run(
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            f"/CN={name}",
            *files,
            *options,
        )
    return folder


def files(keys):
    return {"tls_certificate": keys / "ours.pem", "tls_key": keys / "ours.key", "tls_ca": keys / "ca.pem"}


def archive_context(keys, name):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys / "ca.pem")
    context.load_cert_chain(keys / f"{name}.pem", keys / f"{name}.key")
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def test_dicom_in_and_out_with_client_certificates(start, keys, tmp_path):
    with Archive(ssl_context=archive_context(keys, "ours")) as archive:
        gateway = start(dicom_tls=True, destinations=[f"tls://{archive.address}"], **files(keys))
        port, paths = gateway.settings.dicom_port, save(list(exam().values()), tmp_path)

        def send(*options):
            return run("storescu", *options, "127.0.0.1", port, *paths, check=False).returncode

        trust = ["+cf", keys / "ca.pem"]
        assert (
            send()
            and send("+tla", *trust)
            and send("+tls", keys / "stranger.key", keys / "stranger.pem", *trust)
        )
        assert not gateway.files()
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            stalled.sendall(b"\x16")  # a handshake that never ends
            assert send("+tls", keys / "ours.key", keys / "ours.pem", *trust) == 0
        assert archive.wait().Modality == "SR"


def test_no_report_goes_to_a_destination_that_is_not_trusted(start, keys):
    with Archive(ssl_context=archive_context(keys, "stranger")) as archive:
        gateway = start(destinations=[f"tls://{archive.address}"], **files(keys))
        study_uid = gateway.send(*exam().values())
        wait_for(lambda: gateway.wait(study_uid)["revisions"][0]["deliveries"][0]["failures"])
    assert not archive.reports


def test_https(start, keys):
    url = start(https=True, **files(keys)).settings.http_url
    assert url.startswith("https://")
    assert httpx.get(
        f"{url}/readyz", verify=ssl.create_default_context(cafile=keys / "ca.pem"), trust_env=False
    ).is_success


@pytest.mark.parametrize("name", ["dicom_port", "http_port"])
def test_a_handshake_that_never_ends_times_out(start, keys, name):
    settings = start(https=True, dicom_tls=True, network_seconds=0.5, **files(keys)).settings
    with socket.create_connection(("127.0.0.1", getattr(settings, name)), 20) as stalled:
        stalled.sendall(b"\x16")
        while stalled.recv(100):  # an alert, at most
            pass
        assert stalled.recv(100) == b""


def test_a_report_goes_over_https_only_to_a_trusted_server(start, keys):
    settings = start(https=True, **files(keys)).settings
    destination = Destination.model_validate(f"stow+{settings.http_url}/dicom-web")
    parcel = Parcel(REPORT, FILES, "{}")
    make_sender(destination, settings).send(parcel)
    with pytest.raises(PeerDownError):
        make_sender(destination, settings.model_copy(update={"tls_ca": keys / "stranger.pem"})).send(parcel)
