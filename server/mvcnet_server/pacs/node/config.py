"""The PACS node's TOML file."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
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


Title = Annotated[str, AfterValidator(_check_title)]
Port = Annotated[int, Field(ge=1, le=65535)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Caller(_Table):
    """An application that may send marks."""

    ae_title: Title
    host: str


class Peer(Caller):
    """The PACS, which the node also calls."""

    port: Port
    retrieve: Literal["get", "move"] = "get"


class NodeConfig(_Table):
    """The node's settings."""

    pacs: Peer
    callers: tuple[Caller, ...] = ()  # beside the PACS
    ae_title: Title = "MVCNET"
    host: str = "127.0.0.1"
    port: Port = 11112
    data_dir: Path = Path("node-data")  # relative to the file
    gateway: str = DEFAULT_URL
    triggers: tuple[Annotated[str, Field(min_length=1)], ...] = ("27925004", "M-03010", "nodule")
    diameter_mm: Diameter | None = None  # for marks that have no size
    settle_seconds: NonNegativeFloat = 5  # time for the SR that belongs to a SEG to arrive
    retry_seconds: PositiveFloat = 10
    attempts: PositiveInt = 10
    timeout_seconds: PositiveFloat = 60

    def is_triggered_by(self, mark: Mark) -> bool:
        """Whether a mark is one that the node answers.

        A trigger is a code, or whole words of a name: 'nodule' matches 'Nodule_2'.
        """
        texts = [f" {_words(text)} " for text in (mark.name, *mark.terms)]
        return any(f" {_words(trigger)} " in text for trigger in self.triggers for text in texts)


def _words(text: str) -> str:
    return " ".join(re.findall(r"\d+|[^\W\d_]+", text.casefold()))


def read_config(path: Path) -> NodeConfig:
    """Read and check the node's TOML file."""
    try:
        config = NodeConfig.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        raise refusal(Code.INVALID_SETTINGS, f"{path}: {explain(error)}") from error
    except ValueError as error:
        raise refusal(Code.INVALID_SETTINGS, f"{path} is not TOML in UTF-8: {error}.") from error
    return config.model_copy(update={"data_dir": path.parent / config.data_dir})
