"""The request that stores DICOM files through STOW-RS."""

import secrets


def stow_request(*files: bytes) -> tuple[dict[str, str], bytes]:
    """Return the headers and body that store these DICOM files."""
    boundary = secrets.token_hex(16)
    headers = {
        "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
        "Accept": "application/dicom+json",
    }
    opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    return headers, b"".join([*(opening + file + b"\r\n" for file in files), f"--{boundary}--\r\n".encode()])
