"""Keeping users' text from running as a formula when a CSV file is opened."""

# A spreadsheet runs a cell that starts with one of these, even after white space.
FORMULA_STARTS = ("=", "+", "-", "@")


def inert(text: str, prefix: str = "'") -> str:
    return prefix + text if text.lstrip().startswith(FORMULA_STARTS) else text
