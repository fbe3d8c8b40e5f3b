"""The work on one job: choosing its marks, fetching their slices, and reporting them."""

from mvcnet_server.pacs.node.job.attempt import Attempt, Node, Overtaken

__all__ = ["Attempt", "Node", "Overtaken"]
