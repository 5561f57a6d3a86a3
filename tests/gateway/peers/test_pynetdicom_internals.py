import hashlib
import inspect
import pkgutil

import pytest

# What peers/pynetdicom_internals.py overrides, calls or stands in for, as of pynetdicom 3.0.4.
DIGESTS = {
    "ae:ApplicationEntity.associate": "dbc8cf470903",
    "ae:ApplicationEntity._create_socket": "f56bca8888e1",
    "association:Association.__init__": "eb07516b8009",
    "association:Association.run_reactor": "ed8bbbe3b3d6",
    "association:Association._run_reactor": "f28838c5559e",
    "association:Association.kill": "8f9713666a7f",
    "dimse:DIMSEServiceProvider": "3bb7d2ea2215",
    "dimse_messages:DIMSEMessage.decode_msg": "f51c777e841a",
    "dimse_messages:DIMSEMessage.message_to_primitive": "f8f43d34e434",
    "dul:DULServiceProvider": "c0a5c6a4618e",
    "fsm": "2fc1cecfa043",
    "transport:AssociationSocket": "4f95b1dce606",
    "transport:RequestHandler._create_association": "05c8d12b7986",
}


@pytest.mark.parametrize("name", DIGESTS)
def test_the_code_that_we_lean_on_is_unchanged(name):
    source = inspect.getsource(pkgutil.resolve_name(f"pynetdicom.{name}"))
    digest = hashlib.sha256(source.encode()).hexdigest()[:12]
    assert digest == DIGESTS[name], (
        "read what changed, fit peers/pynetdicom_internals.py, and note the digest"
    )
