"""Numbers as people write them: decimal marks, grouped digits, currencies and units."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from .strings import matches, rewritten

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_INFINITY = "(?i:inf|infinity)"


def _number(mark: str, gap: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:{gap}\d\d)+{gap}\d{{3}}"  # Or 1,23,456.
    ungrouped = rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"
    return rf"[+-]?(?:(?:{grouped})(?:[{mark}]\d*)?|{ungrouped}|{_INFINITY})"


_THOUSANDS = {".": "[, ']", ",": "[. ']"}
NUMBER = {mark: _number(mark, gap) for mark, gap in _THOUSANDS.items()}
"""The pattern of a number, by its decimal mark."""
PLAIN = rf"[+-]?(?:(?:\d+\.?\d*|\.\d+){_EXPONENT}|{_INFINITY})"
"""A number as programs write it."""
AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
"""One number with a decimal point, and another with a decimal comma."""

# Only the usual codes: in the full list of ISO 4217, TOP 10 and CUP 2 are amounts of money.
_CODES = (
    "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|HKD|SGD|TWD|INR|PKR|KRW|IDR|MYR|THB|VND|SEK|NOK|DKK|"
    "PLN|CZK|HUF|RUB|UAH|BRL|MXN|ARS|CLP|COP|ZAR|NGN|KES|EGP|AED|SAR|ILS"
)
CURRENCY = rf"(?:[A-Z]{{0,3}}[$¢-¥฿₠-₿]|{_CODES}|(?:Rs|Rp|kr|Fr)\.?|zł|Kč|Ft|元|円|원)"
# Other lone letters that touch the digits multiply them, as in 11K, or make a code, as in 1A.
_UNIT = r" ?(?:%|[^\x00-\x7f]|[A-Za-z][^\s)\d])[^\s)]*| [A-Za-z]\d?|[ghlmst]|m[23]"
_AMOUNT = (
    rf"(?P<sign>[(+-]?)(?:(?P<before>{CURRENCY}) ?)?"
    rf"(?P<digits>[(+-]?[.,]?\d(?:[\d.,' ]*\d)?[.,]?{_EXPONENT}\)?-?|{_INFINITY})"
    rf"(?P<after>{_UNIT})?(?P<close>\)?)"
)
"""The shape of any number with its sign, and with a currency or unit if it has one."""
_NEGATIVE = r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$"
_TYPOGRAPHY = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # Full-width ASCII.
_TYPOGRAPHY |= str.maketrans("−–’\xa0\u202f\u2009￥￡", "--'   ¥£")


def is_number(cell: str) -> bool:
    """Whether `cell` is a number in any spelling, with a currency or a percent sign or bare.

    >>> [is_number(cell) for cell in ("1.250,5", "US$7", "45%", "1A", "2 rooms")]
    [True, True, True, False, False]
    """
    if re.fullmatch(PLAIN, cell):
        return True
    found = re.fullmatch(_AMOUNT, cell.translate(_TYPOGRAPHY))
    if found is None or not re.fullmatch(f"|%|{CURRENCY}", (found["after"] or "").strip()):
        return False
    return any(re.fullmatch(number, found["digits"].strip("()-")) for number in NUMBER.values())


def split_units(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The signed digits of each cell, and its currency or unit. Both are null for a word.

    >>> [part.to_pylist() for part in split_units(pa.array(["($5)", "7,5 m²", "8", "11K"]))]
    [['-5', '7,5', '8', None], ['$', 'm²', '', None]]
    """
    if pc.all(matches(cells, r"-?\d[\d.,]*")).as_py():  # Far quicker than taking cells apart.
        return cells, pa.repeat("", len(cells))
    cells = rewritten(cells, lambda text: text.translate(_TYPOGRAPHY))
    parts = pc.extract_regex(cells, f"^{_AMOUNT}$")

    def joined(*names: str) -> pa.Array:
        return pc.binary_join_element_wise(*(pc.struct_field(parts, name) for name in names), "")

    digits = joined("sign", "digits", "close")
    units = pc.utf8_trim_whitespace(joined("before", "after"))
    # Accountants write (3.50) or 3.50- for a loss, but a bare (3) or 3- is a note or a grade.
    is_amount = pc.or_(pc.not_equal(units, ""), pc.match_substring_regex(digits, "[.,]"))
    signed = pc.replace_substring_regex(digits, _NEGATIVE, r"-\1\2")
    return pc.if_else(is_amount, signed, digits), units


def respell(cells: pa.Array, mark: str, unit: str) -> pa.Array:
    """Write 1.234,5 € as 1234.5, and leave alone what is no number with this mark and unit."""
    digits, units = split_units(cells)
    fits = pc.and_(matches(digits, NUMBER[mark]), pc.is_in(units, pa.array(["", unit])))
    plain = pc.replace_substring(
        pc.replace_substring_regex(digits, _THOUSANDS[mark], ""), mark, "."
    )
    return pc.if_else(fits.fill_null(False), plain, cells)


def parse_numbers(cells: pa.Array) -> pa.Array | None:
    """Plain numbers as int64 or float64. None if a cell is no number, or would lose digits.

    A whole number is exact or it stays text, as it may be an ID.
    """
    first = "".join(cells[:8].drop_null().to_pylist())
    if "x" in first.lower():  # Arrow takes 0x1F for a number.
        return None
    if (whole := _cast(cells, pa.int64())) is not None:
        return whole
    numbers = _cast(cells, pa.float64())
    if numbers is None or "." in first or is_exact(numbers):
        return numbers
    return numbers if pc.any(pc.match_substring_regex(cells, "[.eEiI]")).as_py() else None


def is_exact(numbers: pa.Array) -> bool:
    """Whether `numbers` are so small that float64 holds each whole one among them exactly."""
    return not any(abs(end or 0) >= 2**53 for end in pc.min_max(numbers).as_py().values())


def _cast(cells: pa.Array, dtype: pa.DataType) -> pa.Array | None:
    try:
        cells[:64].cast(dtype)  # A failing cast is slow, so fail on a few cells.
        return cells.cast(dtype)
    except pa.ArrowInvalid:
        return None
