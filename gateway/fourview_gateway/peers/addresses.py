"""The written forms of peers: where results go, and who may call."""

import hashlib
import ipaddress
import re
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import SecretStr, model_validator

from fourview.types import Frozen

AE_TITLE = r"[!-\[\]-~](?:[ -\[\]-~]{0,14}[!-\[\]-~])?"  # 1 to 16 characters, no backslash
_NODE = re.compile(rf"(?P<tls>tls://)?(?P<title>{AE_TITLE})@\[?(?P<host>[\w.:-]+?)\]?:(?P<port>\d{{1,5}})")
_WEB = re.compile(r"(stow|webhook)\+(https?://.+)")


class Node(Frozen):
    """A DICOM peer is written `AET@host:port`, or `tls://AET@host:port`."""

    title: str
    host: str
    port: int
    tls: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _NODE.fullmatch(text)) or not 0 < int(match["port"]) < 2**16:
            raise ValueError("expected AET@host:port, with an AE title of 1 to 16 characters")
        return cls(title=match["title"], host=match["host"], port=int(match["port"]), tls=bool(match["tls"]))

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


class Destination(Frozen):
    """A destination is a DICOM peer, `stow+URL` or `webhook+URL`. As a TOML table, it can have a token."""

    url: SecretStr
    token: SecretStr | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        return {"url": value.strip()} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        try:
            if self.name:
                return self
        except ValueError:
            pass
        raise ValueError(
            "expected AET@host:port, tls://AET@host:port, stow+https://... or webhook+https://..."
        )

    @property
    def kind(self) -> Literal["dicom", "stow", "webhook"]:
        match = _WEB.fullmatch(self.url.get_secret_value())
        return "dicom" if not match else "stow" if match[1] == "stow" else "webhook"

    @property
    def node(self) -> Node:
        return Node.parse(self.url.get_secret_value())

    @property
    def web_address(self) -> str:
        return self.url.get_secret_value().partition("+")[2]

    @property
    def name(self) -> str:
        """Return a name for the outbox, logs and metrics. It hides a URL's path and password."""
        if self.kind == "dicom":
            return str(self.node)
        url = urlsplit(self.web_address)
        if not url.hostname:
            raise ValueError("no host")
        path = hashlib.sha256(f"{url.path}?{url.query}".encode()).hexdigest()[:6]
        return f"{self.kind}:{url.hostname}:{url.port or url.scheme}:{path}"


class Caller(Frozen):
    """A caller is written `AET@address`. The title may be `*`; the address may be a network, or `*`."""

    title: str
    network: ipaddress.IPv4Network | ipaddress.IPv6Network | None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        title, _, address = value.strip().rpartition("@")
        if not re.fullmatch(AE_TITLE, title):
            raise ValueError("expected AET@address, such as PACS@192.0.2.7 or *@192.0.2.0/24")
        return {"title": title, "network": None if address == "*" else ipaddress.ip_network(address)}

    def is_at(self, address: str) -> bool:
        parsed = ipaddress.ip_address(address)
        return self.network is None or (getattr(parsed, "ipv4_mapped", None) or parsed) in self.network

    def matches(self, title: str, address: str) -> bool:
        return self.title in ("*", title) and self.is_at(address)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
