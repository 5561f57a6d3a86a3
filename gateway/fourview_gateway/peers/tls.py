"""TLS 1.2 or later, from the three `tls_*` settings."""

import ssl

from fourview.errors import FourviewError
from fourview_gateway.peers.network import NetworkSettings


def server_context(settings: NetworkSettings) -> ssl.SSLContext:
    """Return the context for listening. With `tls_ca`, a caller must show a certificate that it signed."""
    context = _context(ssl.Purpose.CLIENT_AUTH, settings)
    if settings.tls_ca:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def client_context(settings: NetworkSettings) -> ssl.SSLContext:
    """Return the context for calling. It trusts `tls_ca`, or else the system's authorities."""
    return _context(ssl.Purpose.SERVER_AUTH, settings)


def _context(purpose: ssl.Purpose, settings: NetworkSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=settings.tls_ca)
        if settings.tls_certificate:
            context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
    except ssl.SSLError as error:
        raise FourviewError(
            f"tls_certificate, tls_key and tls_ca must be matching PEM files: {error}"
        ) from None
    return context
