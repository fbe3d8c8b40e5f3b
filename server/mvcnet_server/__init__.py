"""The gateway: API, engines, lesion library, PACS routes, viewer and demo."""
