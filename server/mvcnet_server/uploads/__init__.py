"""Uploaded scans: their spools, held scans, and decoding apart from the gateway.

It imports nothing, since every decoder's process loads it.
"""
