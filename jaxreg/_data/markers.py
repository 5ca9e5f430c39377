"""The ways that people write "missing" in a cell, and the mark on times that were converted."""

MISSING = ("", "?", "NaN", "nan", "NaT", "NULL", "<NA>", "#N/A", "\\N")
# Among words these can be answers: NA is "has no alley" in one file, and Namibia in another.
MISSING_AMONG_VALUES = ("NA", "N/A", "n/a", "na", "None", "null", "-", "--", "–", "—", ".")
MARKERS = frozenset(MISSING + MISSING_AMONG_VALUES)


IN_UTC = "times in UTC"
"""The key, in a frame's `attrs`, of the columns whose times had offsets in their file."""


def is_marker(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip() in MARKERS
