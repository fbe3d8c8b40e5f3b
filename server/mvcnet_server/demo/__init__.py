"""The demo's parts: a gateway in a child process, and a `synthetic` scan, which loads pydicom."""

from mvcnet_server.demo.process import free_port, running_gateway

__all__ = ["free_port", "running_gateway"]
