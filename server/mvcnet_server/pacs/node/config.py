"""The PACS node's TOML file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from mvcnet.errors import Code, explain, refusal
from mvcnet.marks import Mark
from mvcnet.schema import Diameter
from mvcnet_client.session import DEFAULT_URL


def _check_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title.strip()):
        raise ValueError("an AE title is 1 to 16 printable ASCII characters, with no backslash")
    return title.strip()


def _check_host(host: str) -> str:
    if not host or "/" in host or host.count(":") == 1:
        raise ValueError("a host is a name or an IP address, with no port or scheme")
    return host


def _lower_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


Title = Annotated[str, AfterValidator(_check_title)]
Port = Annotated[int, Field(ge=1, le=65535)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Caller(_Table):
    """An application that may send marks."""

    ae_title: Title
    host: Annotated[str, AfterValidator(_check_host)]


class Peer(Caller):
    """The PACS, which the node also calls."""

    port: Port
    retrieve: Annotated[Literal["get", "move"], BeforeValidator(_lower_case)] = "get"


class Tls(_Table):
    """PEM files with which the node proves itself, and checks its callers and the PACS."""

    cert: Path
    key: Path
    ca_file: Path


class NodeConfig(_Table):
    """The node's settings."""

    pacs: Peer
    callers: tuple[Caller, ...] = ()  # beside the PACS
    ae_title: Title = "MVCNET"
    host: str = "127.0.0.1"
    port: Port = 11112
    tls: Tls | None = None
    status_host: str = "127.0.0.1"
    status_port: Port | None = None  # 1000 above `port`
    data_dir: Path = Path("node-data")
    gateway: str = DEFAULT_URL
    triggers: tuple[Annotated[str, Field(min_length=1)], ...] = ("27925004", "M-03010", "nodule")
    diameter_mm: Diameter | None = None  # for marks that have no size
    settle_seconds: NonNegativeFloat = 0  # how long a job waits for more marks of its study
    retry_seconds: PositiveFloat = 10
    attempts: PositiveInt = 10
    timeout_seconds: PositiveFloat = 60
    keep_jobs_days: PositiveFloat = 14
    keep_images_minutes: PositiveFloat = 60
    max_images_gb: NonNegativeFloat = 10

    @property
    def has_own_triggers(self) -> bool:
        """Whether the site says which marks it means, and does not leave that to the model."""
        return "triggers" in self.model_fields_set

    def is_triggered_by(self, mark: Mark) -> bool:
        """Whether a mark matches one of the triggers.

        A trigger is a code, or whole words of a name: 'nodule' matches 'Nodule_2'.
        """
        texts = [f" {_words(text)} " for text in (mark.name, *mark.terms)]
        return any(f" {_words(trigger)} " in text for trigger in self.triggers for text in texts)


def _words(text: str) -> str:
    return " ".join(re.findall(r"\d+|[^\W\d_]+", text.casefold()))


def read_config(path: Path) -> NodeConfig:
    """Read and check the node's TOML file. Its paths are relative to its folder."""
    try:
        config = NodeConfig.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        raise refusal(Code.INVALID_SETTINGS, f"{path}: {explain(error)}") from error
    except ValueError as error:
        raise refusal(Code.INVALID_SETTINGS, f"{path} is not TOML in UTF-8: {error}.") from error

    def placed(file: Path) -> Path:
        return path.parent / os.path.expanduser(file)

    tls = config.tls and Tls(**{name: placed(file) for name, file in config.tls})
    return config.model_copy(update={"data_dir": placed(config.data_dir), "tls": tls})
