"""Uploaded scans: their spools, held scans, and decoding apart from the gateway."""
