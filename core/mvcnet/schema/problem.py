"""A refusal, as it travels."""

from pydantic import BaseModel, Field


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable: programs may branch on it")
    detail: str = Field(description="The cause and the remedy")
