"""The gateway's settings. Each is also an MVCNET_* variable."""

import ipaddress
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from mvcnet.errors import Code, explain, refusal
from mvcnet.model import shipped_repository
from mvcnet.scan import Limits

ENV_PREFIX = "MVCNET_"
_GIB = 1 << 30


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [part.strip() for part in value.split(",") if part.strip()]


Url = Annotated[str, Field(pattern=r"^https?://[^@\s]+$")]
CommaSeparated = Annotated[list[str], NoDecode, BeforeValidator(_split)]
Keys = Annotated[
    list[Annotated[SecretStr, Field(min_length=16)]], NoDecode, BeforeValidator(_split)
]


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "mvcnet"


def is_loopback(host: str) -> bool:
    """Whether a host's name or address reaches only this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class OAuth(BaseModel):
    """A client of an OAuth 2.0 token service."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    token_url: Url
    client_id: str
    client_secret: SecretStr
    scope: str | None = None
    audience: str | None = None


class Pacs(BaseModel):
    """A DICOMweb service."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    url: Url
    username: str | None = None
    password: SecretStr | None = None
    bearer_token: SecretStr | None = None
    token_file: Path | None = None  # what writes it may start later than the gateway
    oauth: OAuth | None = None
    ca_file: FilePath | None = None
    timeout_seconds: PositiveFloat = 30
    probe_seconds: NonNegativeFloat = 60

    @model_validator(mode="after")
    def _check(self) -> Self:
        proofs = (self.username or self.bearer_token, self.token_file, self.oauth)
        if sum(map(bool, proofs)) > 1:
            raise ValueError("Give only one of username, bearer_token, token_file and oauth")
        return self


class Settings(BaseSettings):
    """All that can be set of a gateway; docs/settings.md explains each."""

    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, le=65535)
    workers: PositiveInt = 1
    data_dir: Path = Field(default_factory=_default_data_dir)
    database_url: SecretStr | None = None
    model_repository: Path = Field(default_factory=shipped_repository)
    triton: str | None = None
    device: Literal["cpu", "cuda"] = "cpu"
    pacs: dict[str, Pacs] = {}

    api_keys: Keys = []
    read_only_api_keys: Keys = []
    allowed_origins: CommaSeparated = []
    allowed_hosts: CommaSeparated = []
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    tls_client_ca: FilePath | None = None

    max_body_bytes: PositiveInt = 4 * _GIB
    max_files: PositiveInt = 10_000
    max_unpacked_bytes: PositiveInt = 8 * _GIB
    max_frame_pixels: PositiveInt = 4096**2
    max_lesions: PositiveInt = 100
    max_region_voxels: PositiveInt = 2**26
    max_requests: PositiveInt = 32
    idle_timeout_seconds: PositiveFloat = 30
    min_upload_bytes_per_second: PositiveInt = 16 << 10
    decoder_memory_bytes: PositiveInt = 4 * _GIB
    decoder_timeout_seconds: PositiveFloat = 120
    max_held_bytes: PositiveInt = 8 * _GIB
    max_held_scans: PositiveInt = 64
    held_scan_seconds: PositiveFloat = 1800

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.tls_key or self.tls_client_ca) and not self.tls_cert:
            raise ValueError("tls_key and tls_client_ca need tls_cert")
        return self

    @property
    def has_keys(self) -> bool:
        """Whether callers must show a key."""
        return bool(self.api_keys or self.read_only_api_keys)

    @property
    def library_file(self) -> Path:
        """Where the library is, without a `database_url`."""
        return self.data_dir / "library.sqlite"

    @property
    def limits(self) -> Limits:
        """The limits that the readers of scans enforce."""
        return Limits(
            self.max_files,
            self.max_unpacked_bytes,
            self.max_frame_pixels,
            self.max_region_voxels,
            self.max_lesions,
        )


def load_settings() -> Settings:
    """Read the settings from the environment, and name any that is wrong."""
    try:
        return Settings()
    except ValidationError as error:
        raise refusal(Code.INVALID_SETTINGS, f"A setting is wrong: {explain(error)}") from None
    except SettingsError as error:
        raise refusal(Code.INVALID_SETTINGS, f"A setting is not JSON: {error}.") from None
