"""The lesion library: the database is the truth, and the search index follows it.

`library.Library` is the whole. `index.SearchIndex` also serves alone, and loads no database.
"""
