"""Adds this package's commands to `mvcnet`. Heavy modules are imported only when one runs."""

from mvcnet.cli import Commands
from mvcnet_client.commands import diagnosing, library


def register(commands: Commands) -> None:
    """Add the commands that call a gateway."""
    diagnosing.register(commands)
    library.register(commands)
