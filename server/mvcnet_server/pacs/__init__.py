"""Working beside a PACS: over DICOMweb from the gateway, and over DIMSE as a node."""
