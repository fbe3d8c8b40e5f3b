"""Working beside a PACS: `dicomweb` from the gateway, and `node` over DIMSE.

Each is imported when it is used, so that neither loads the other's libraries.
"""
