"""Numbers and dates as people write them, and which of their forms can be read in two ways."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from dateutil import parser

from components.core.recipe.data import DateOrder, DecimalMark

_ASCII_SIGNS = str.maketrans("\u2212\uff0d\uff0e\uff0c\u2019", "--.,'")
_CURRENCY_SIGN = "[$¢£¤¥֏؋৳฿៛\u20a0-\u20c0\uff04\uffe1\uffe5]"
_CURRENCY = re.compile(
    rf"[A-Z]{{0,3}}{_CURRENCY_SIGN}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|Rs\.?"
)
_WRITTEN = re.compile(
    rf"(?P<sign>[+-]?)\s*(?P<before>{_CURRENCY.pattern})?\s*(?P<inner_sign>[+-]?)\s*"
    r"(?P<digits>[.,]?\d(?:[\d.,]|\s+(?=\d)|'(?=\d{3}))*+(?:[eE][+-]?\d+)?)\s*"
    rf"(?P<after>(?:{_CURRENCY_SIGN}|[%°]|[^\W\d_])\S{{0,7}})?"
)
_DEBT = re.compile(r"\((.+)\)|(.*\d[.,]\d+)-")  # As accountants write it.
# 1,234 and 1.234 may each be a thousand and more, or little more than one.
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# India groups by two above the thousands.
_WITH_POINT = re.compile(r"([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d*)(\.\d*)?([eE][+-]?\d+)?")
_WITH_COMMA = re.compile(r"([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d+)?([eE][+-]?\d+)?")

_TIME = r"(,?[ T]\d\d?:\d\d.{0,24})?"
_CLEAR_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?[ -][A-Za-z]{3,9}\.?,?[ -](\d\d){1,2}"
    rf"|[A-Za-z]{{3,9}}\.? \d\d?,? \d{{4}}){_TIME}"
)
# A version, such as 1.2.10, is no date.
_YEAR_LAST = re.compile(rf"(?!\d\.\d+\.\d\d$)(\d\d?)([-/.])(\d\d?)\2(\d\d){{1,2}}{_TIME}")
# 24-03-05 may start with its year, too.
_SHORT_YEAR = re.compile(rf"\d\d-(0\d|1[0-2])-([0-2]\d|3[01]){_TIME}")
_SECONDS_A_DAY = 86_400


class Number(NamedTuple):
    digits: str  # With its sign and its marks.
    unit: str = ""  # Such as $, % or kg.
    mark: DecimalMark | None = None  # The decimal mark that it shows beyond doubt.
    is_ambiguous: bool = False

    @property
    def is_money(self) -> bool:
        return bool(_CURRENCY.fullmatch(self.unit))

    @property
    def is_in_hundreds(self) -> bool:
        """Whether it is a whole number of two or three digits, beside which 1.250 may be 1250."""
        return len(self.digits) in (2, 3) and self.digits.isdigit()

    def value(self, mark: DecimalMark) -> float:
        """Returns its value. `mark` counts only where the number itself leaves that open."""
        if (self.mark or mark) == "comma":
            return float(self.digits.replace(".", "").replace(",", "."))
        return float(self.digits.replace(",", ""))


def number_in(cell: str, is_float: bool = False) -> Number | None:
    """`is_float` says that the file stores it as a number, so a point in it is a decimal point."""
    if cell.isdecimal() or cell.lower().lstrip("+-") in ("inf", "infinity", "nan"):
        return Number(cell) if cell[1:2] not in ("+", "-") else None
    cell = cell.translate(_ASCII_SIGNS)
    debt = _DEBT.fullmatch(cell)
    parts = _WRITTEN.fullmatch((debt[1] or debt[2]).strip() if debt else cell)
    if parts is None or (parts["before"] and parts["after"]):
        return None
    sign = "-" * bool(debt) + parts["sign"] + parts["inner_sign"]
    digits, unit = re.sub(r"[\s']", "", parts["digits"]), parts["before"] or parts["after"] or ""
    if len(sign) > 1:
        return None
    if "." not in digits and "," not in digits:
        return Number(sign + digits, unit)
    if _EITHER.fullmatch(digits) and not is_float:
        return Number(sign + digits, unit, is_ambiguous=True)
    if _WITH_POINT.fullmatch(digits):
        return Number(sign + digits, unit, "point")
    return Number(sign + digits, unit, "comma") if _WITH_COMMA.fullmatch(digits) else None


class Date(NamedTuple):
    text: str
    order: DateOrder | None = None  # The order of day and month that it shows beyond doubt.
    is_ambiguous: bool = False

    @property
    def may_start_with_year(self) -> bool:
        return bool(_SHORT_YEAR.fullmatch(self.text))

    def value(self, order: DateOrder) -> float:
        """Returns the days since 1970. `order` counts only where the date leaves that open."""
        try:
            moment = datetime.fromisoformat(self.text)
        except ValueError:
            own = order if self.is_ambiguous else self.order
            firsts = {"dayfirst": own == "day_first", "yearfirst": own == "year_first"}
            with warnings.catch_warnings(action="ignore"):  # Of time zones that it doesn't know.
                moment = parser.parse(self.text, None, **firsts)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _SECONDS_A_DAY


def date_in(cell: str) -> Date | None:
    date = Date(cell) if _CLEAR_DATE.fullmatch(cell) else None
    if _SHORT_YEAR.fullmatch(cell):
        date = Date(cell, is_ambiguous=True)
    elif parts := _YEAR_LAST.fullmatch(cell):
        first, second = int(parts[1]), int(parts[3])
        # No country writes the month first between points.
        if first > 12 or second > 12 or parts[2] == ".":
            date = Date(cell, "month_first" if second > 12 else "day_first")
        else:
            date = Date(cell, is_ambiguous=first != second)
    with suppress(ValueError, OverflowError):
        return date if date and date.value("day_first") is not None else None
    return None
