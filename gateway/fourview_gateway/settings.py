"""The gateway's settings: flags, then FOURVIEW_* variables, then a TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, FilePath, SecretStr, ValidationError, model_validator

from fourview.errors import FourviewError, explain
from fourview_gateway.peers.addresses import Caller, Destination, is_loopback
from fourview_gateway.peers.network import NetworkSettings, matching

_PREFIX = "FOURVIEW_"

Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(ge=0)]
Listed = BeforeValidator(
    lambda value: [part for part in value.split(",") if part] if type(value) is str else value
)


class Settings(NetworkSettings):
    repository: Path | None = None
    state: Path = Path("fourview-state")
    engine: Annotated[
        str, matching(r"triton|in-process|grpc://\S+:\d+", "triton, in-process or grpc://host:port")
    ] = "triton"
    triton_http_port: Port = 8000
    triton_grpc_port: Port = 8001
    triton_metrics_port: Port = 8002

    dicom_host: str = "127.0.0.1"
    dicom_port: Port = 11112
    allowed_callers: Annotated[tuple[Caller, ...], Listed] = ()
    max_associations: int = Field(128, ge=1)

    http_host: str = "127.0.0.1"
    http_port: Port = 8080
    http_token: SecretStr | None = Field(None, min_length=16)
    http_names: Annotated[tuple[str, ...], Listed] = ()

    dicom_tls: bool = False
    https: bool = False

    destinations: Annotated[tuple[Destination, ...], Listed] = ()
    allow_demo_model: bool = False
    send_heat_maps: bool = False
    quiet_seconds: Seconds = 5
    incomplete_seconds: Seconds = 300
    longest_retry_seconds: float = Field(60, gt=0)
    give_up_hours: float = Field(4, ge=0)

    retention_hours: float = Field(72, ge=0)
    min_free_mb: int = Field(1024, ge=0)
    max_queue: int = Field(1000, ge=1)
    max_object_mb: int = Field(8192, ge=1)

    similar_index: FilePath | None = None
    log_format: Literal["text", "json"] = "text"

    @property
    def http_url(self) -> str:
        """Return the URL at which a program on this machine finds the HTTP port."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.http_host, self.http_host)
        return (
            f"{'https' if self.https else 'http'}://{f'[{host}]' if ':' in host else host}:{self.http_port}"
        )

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if not is_loopback(self.dicom_host) and not self.allowed_callers:
            raise ValueError("dicom_host is not loopback, so allowed_callers must list who may send")
        if not is_loopback(self.http_host) and not self.http_token:
            raise ValueError("http_host is not loopback, so http_token must be set")
        if (self.dicom_tls or self.https or self.tls_key) and not self.tls_certificate:
            raise ValueError("dicom_tls, https and tls_key need tls_certificate")
        if len({destination.name for destination in self.destinations}) < len(self.destinations):
            raise ValueError("destinations lists one destination twice")
        return self


def load_settings(config: Path | None = None, **flags: object) -> Settings:
    """Return the settings, and refuse any unknown name. A flag that is None counts as not given."""
    try:
        from_file = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    except ValueError as error:
        raise FourviewError(f"{config}: {error}") from None
    variables = {
        name.removeprefix(_PREFIX).lower(): value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX) and name != f"{_PREFIX}CONFIG" and value
    }
    if unknown := sorted(variables.keys() - Settings.model_fields.keys()):
        raise FourviewError(f"wrong setting: {_PREFIX}{unknown[0].upper()}: no such setting")
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings.model_validate(from_file | variables | given)
    except ValidationError as error:
        raise FourviewError(f"wrong setting: {explain(error)}") from None
