"""The reply to a request that adds lesions to the library."""

from pydantic import Field

from mvcnet.schema.diagnosis import PassedOver
from mvcnet.schema.library import StoredLesions


class AddedLesions(StoredLesions):
    """The lesions as the library now has them, and the marks that gave none."""

    passed_over: list[PassedOver] = Field(default=[], description="These marks were not added")
