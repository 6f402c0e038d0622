"""Texts in a table: CSV, TSV, JSON, Parquet or a workbook.

Each format is a `Source` of rows of strings, spelt as in a CSV file. `Columns` finds the text and
the label among them. `TextTable` holds all labelled rows, and `TextRows` streams any.
"""

from wingrad.data.tables.opening import is_table
from wingrad.data.tables.text_rows import TextRows, read_texts
from wingrad.data.tables.text_table import TextTable

__all__ = ["TextRows", "TextTable", "is_table", "read_texts"]
