"""From Regions to findings: the engine that the settings choose, the diagnoser and its evidence."""

from mvcnet_server.inference.diagnoser import Diagnoser, Searchable
from mvcnet_server.inference.engines import open_engine

__all__ = ["Diagnoser", "Searchable", "open_engine"]
