"""Reads a CSV file without mvcnet's own reader."""

import csv


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))
