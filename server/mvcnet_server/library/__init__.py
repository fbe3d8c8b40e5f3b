"""The lesion library: the database is the truth, and the search index follows it."""
