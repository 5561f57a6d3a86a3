"""TLS 1.2 or later, from the three `tls_*` settings."""

import ssl

from fourview.errors import FourviewError
from fourview_gateway.settings import Settings


def server_context(settings: Settings) -> ssl.SSLContext:
    """With `tls_ca`, a caller must show a certificate that it signed."""
    context = _context(ssl.Purpose.CLIENT_AUTH, settings)
    if settings.tls_ca:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def client_context(settings: Settings) -> ssl.SSLContext:
    """Checks the peer against `tls_ca`, or else the system's authorities, and shows our certificate."""
    return _context(ssl.Purpose.SERVER_AUTH, settings)


def _context(purpose: ssl.Purpose, settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=settings.tls_ca)
        if settings.tls_certificate:
            context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
    except ssl.SSLError as error:
        raise FourviewError(
            f"tls_certificate, tls_key and tls_ca must be matching PEM files: {error}"
        ) from None
    return context
