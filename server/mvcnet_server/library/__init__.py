"""The lesion library: the database is the truth, and the search index follows it.

`library.Library` is the whole. `neighbours.Neighbours` also serves with an index alone, and then
loads no database.
"""
