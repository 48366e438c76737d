"""Settles what each column of a table holds, and reads a cell by what was settled.

The model keeps the result, so a cell means the same at prediction, whatever rows are beside it.

- `1,299.50`, `1.299,50` and `1 299,5` are numbers. `1.234` follows the decimal mark of its column,
  or else of the table.
- `$5`, `($5)`, `12%` and `3 kg` are numbers, if the column has one currency or one unit.
- `2024-12-31`, `31.12.2024` and `Dec 31, 2024` become days since 1970, in UTC unless they name an
  offset.
- `01067` is a category, since it has a leading zero.
- An empty cell, `NA` or `?` among numbers is NaN, which the default model takes as the minimum. Any
  other word there is an error.
"""

import json
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from components.core.artifacts.manifest import Doubt
from components.core.errors import InputError, count, some
from components.core.features import notation
from components.core.recipe.data import Data, DateOrder, DecimalMark, FeatureSpec
from components.example_gen.feature_records.part import Kind
from components.example_gen.tables.table import Table

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "#div/0!", "#value!"}
# Where this share of a column's cells are numbers, the others are faults and not categories.
_MOSTLY = 0.8
_LARGEST_WHOLE = 2**53
_MARKS: tuple[DecimalMark, ...] = ("point", "comma")


def feature_setting(name: str, key: str, value: str) -> str:
    if "." in name or "=" in name:  # These would divide a dotted key.
        return f"data.features={json.dumps({name: {key: value}})}"
    return f"data.features.{name}.{key}={value}"


def is_whole(value: float) -> bool:
    return value.is_integer() and abs(value) < _LARGEST_WHOLE


def value_of(
    cell: str, spec: FeatureSpec, is_float: bool = False, shown: Collection[str] = ()
) -> float:
    """Returns the number that a cell stands for, or raises a ValueError that says why it is none.

    `shown` has the decimal marks, or the orders of dates, that the rest of its column shows.
    """
    if spec.date:
        if (date := notation.date_in(cell)) is None:
            raise ValueError("not a date")
        is_misfit = spec.date == "year_first" and not date.may_start_with_year
        if date.is_ambiguous and (is_misfit or _contradicts(shown, spec.date)):
            raise ValueError("whose day and month may be swapped. Write it as 2024-12-31")
        return date.value(spec.date)
    number = notation.number_in(cell, is_float)
    mark: DecimalMark = spec.decimal or ("comma" if "comma" in shown else "point")
    if number is None or number.unit not in ("", spec.unit):
        raise ValueError(f"not a number in {spec.unit}" if spec.unit else "not a number")
    if number.is_ambiguous and "," in cell and not (spec.decimal or shown):
        raise ValueError("whose comma may be a decimal or a thousands mark. Write it without one")
    if number.is_ambiguous and _contradicts(shown, mark):
        raise ValueError(
            f"but the column's decimal mark is a {mark}, and other rows here have another. Write "
            "it without a thousands mark"
        )
    if spec.dtype == "int64" and not is_whole(number.value(mark)):
        raise ValueError("not a whole number")
    return number.value(mark)


def _contradicts(shown: Collection[str], settled: str) -> bool:
    return bool(shown) and settled not in shown


def shown_by(cells: Collection[str], spec: FeatureSpec, floats: Collection[str]) -> set[str]:
    """Returns the decimal marks, or the orders of dates, that these cells show beyond doubt."""
    if spec.date:
        return {date.order for date in map(notation.date_in, cells) if date and date.order}
    numbers = (notation.number_in(c, c in floats) for c in cells if "," in c or "." in c)
    return {number.mark for number in numbers if number and number.mark}


@dataclass
class Tally:
    """What the cells of one column hold, in all the tables."""

    forms: Counter[str] = field(default_factory=Counter)  # By unit, or as `_DATE` or `_WORD`.
    firsts: dict[str, str] = field(default_factory=dict)  # Each form's first cell, with its place.
    money: set[str] = field(default_factory=set)  # The units that are currencies.
    marks: set[DecimalMark] = field(default_factory=set)
    orders: set[DateOrder] = field(default_factory=set)
    ambiguous: list[tuple[str, str]] = field(default_factory=list)  # Cells, with their places.
    whole_with: set[DecimalMark] = field(default_factory=lambda: set(_MARKS))
    has_hundreds: bool = False
    has_limits: bool = False  # Whether any is such as <5, which a laboratory writes among numbers.
    is_code: bool = False  # Whether it has leading zeros, as a postal code.

    _DATE, _WORD = "a date", "a word"  # No unit has a space.

    def add(self, table: Table, column: int) -> None:
        cells = table.values(column)
        first_rows = dict(zip(reversed(cells), reversed(table.rows), strict=True))
        for cell, times in Counter(cells).items():
            if cell.lower() in MISSING:
                self.whole_with.clear()
                continue
            form, is_ambiguous = self._WORD, False
            if date := notation.date_in(cell):
                form, is_ambiguous = self._DATE, date.is_ambiguous
                self.orders.update([date.order] if date.order else [])
            elif number := notation.number_in(cell, cell in table.floats):
                form, is_ambiguous = number.unit, number.is_ambiguous
                self._add_number(number, cell)
            self.has_limits |= cell[0] in "<>≤≥" and bool(notation.number_in(cell.lstrip("<>≤≥= ")))
            self.forms[form] += times
            if is_ambiguous:
                self.ambiguous += [(cell, table.place(first_rows[cell]))] * times
            if form not in self.firsts:
                self.firsts[form] = f"{table.place(first_rows[cell])}, has {cell[:40]!r}"

    def _add_number(self, number: notation.Number, cell: str) -> None:
        self.marks.update([number.mark] if number.mark else [])
        self.money.update([number.unit] if number.unit and number.is_money else [])
        self.whole_with -= {mark for mark in self.whole_with if not is_whole(number.value(mark))}
        self.has_hundreds |= number.is_in_hundreds
        self.is_code |= cell[0] == "0" and cell.isdigit() and len(cell) > 1

    @property
    def shown_marks(self) -> set[DecimalMark]:
        """The marks that it shows, if it holds numbers. Tags such as 1,2 show none."""
        return self.marks if self.forms[self._WORD] < (1 - _MOSTLY) * self.forms.total() else set()

    def _usual(self, spec: FeatureSpec, converts: bool) -> set[str]:
        """Returns the forms that count as its numbers. Only a currency may be left off."""
        if spec.date or spec.unit:
            return {self._DATE} if spec.date else {"", str(spec.unit)}
        others = [form for form, _ in self.forms.most_common() if form not in ("", self._WORD)]
        if not converts or not others:
            return {""}
        if others[0] in self.money:
            return {"", *self.money}
        is_only_unit = len(others) == 1 or others[0] == self._DATE
        return {others[0]} if is_only_unit and self.forms[others[0]] > self.forms[""] else {""}

    def settle(
        self, name: str, data: Data, table_marks: set[DecimalMark]
    ) -> tuple[Kind, FeatureSpec, list[Doubt]]:
        """Returns the column's kind and how it is written. `table_marks` are all the columns'."""
        spec = data.features.get(name, FeatureSpec())
        tasks = {target.task for target in data.targets if target.label == name}
        is_input = not tasks and data.is_input(name)
        # A function of the user's is written for the text as it stands.
        is_plain = data.map or name in (*data.slices, data.group)
        usual = self._usual(spec, "regression" in tasks or (is_input and not is_plain))
        mark, is_sure = self._decimal_mark(spec, table_marks)
        kind = self._kind(name, spec, usual, mark, tasks, is_input and name not in data.slices)
        if kind in ("tags", "string"):
            return kind, spec if tasks else spec.model_copy(update={"dtype": "string"}), []
        if len(units := sorted(usual - {""})) > 1:
            raise InputError(
                f"{self.firsts[units[1]]} under {name}, which has amounts in {some(units)}. "
                "Convert them to one currency, or leave the column out with data.exclude."
            )
        written: dict[str, str | None] = {"decimal": mark, "unit": units[0] if units else None}
        if usual == {self._DATE}:
            order = spec.date or min(self.orders, default=None)
            is_sure = bool(spec.date) or len(self.orders) == 1
            written = {"date": order or ("day_first" if self.ambiguous else "year_first")}
        spec = spec.model_copy(update=written | {"dtype": spec.dtype if tasks else kind})
        is_used = is_input or tasks or data.reading.hooks
        return (
            kind,
            spec,
            [self._doubt(name, spec)] if self.ambiguous and is_used and not is_sure else [],
        )

    def _decimal_mark(
        self, spec: FeatureSpec, table_marks: set[DecimalMark]
    ) -> tuple[DecimalMark, bool]:
        """Returns the likelier mark, and whether the other can be ruled out."""
        if spec.decimal:
            return spec.decimal, True
        if len(marks := self.marks or table_marks) == 1:
            return next(iter(marks)), True
        # 1.081 is what it seems to be, unless it stands among such as 950.
        has_commas = any("," in cell for cell, _ in self.ambiguous)
        return "point", not (self.marks or has_commas or self.has_hundreds)

    def _kind(
        self,
        name: str,
        spec: FeatureSpec,
        usual: set[str],
        mark: DecimalMark,
        tasks: set[str],
        is_input: bool,
    ) -> Kind:
        numbers, total = sum(self.forms[form] for form in usual), self.forms.total()
        are_whole = mark in self.whole_with and usual == {""}
        if "multi_label" in tasks and (
            numbers < total or not are_whole or self.marks or self.ambiguous
        ):
            return "tags"
        if spec.dtype:
            return spec.dtype
        if ("regression" in tasks and numbers) or spec.date or spec.unit:
            return "float32"
        # 7.2 and <5 are measurements, while 1, 2 and >2 are categories.
        are_measured = numbers >= _MOSTLY * total or (self.has_limits and bool(self.marks))
        if self.is_code or not are_measured or (numbers < total and not is_input):
            return "string"
        if numbers < total:
            odd = next(first for form, first in self.firsts.items() if form not in usual)
            raise InputError(
                f"{odd} under {name}, where other rows have "
                f"{'dates' if self._DATE in usual else 'numbers'}. Mend it, leave the column out "
                f"with data.exclude, or set {feature_setting(name, 'dtype', 'string')}."
            )
        return "int64" if are_whole else "float32"

    def _doubt(self, name: str, spec: FeatureSpec) -> Doubt:
        cell, key = self.ambiguous[0][0], "date" if spec.date else "decimal"
        if spec.date:
            readings = {"day_first": "the day first", "month_first": "the month first"}
            if notation.Date(cell).may_start_with_year:
                readings["year_first"] = "the year first"
        else:
            number = notation.number_in(cell) or notation.Number(cell)
            readings = {
                mark: f"{cell} as {number.value(mark):g}, with a decimal {mark}" for mark in _MARKS
            }
        return Doubt.of(
            f"The column {name} can be read in two ways, in {count(len(self.ambiguous), 'cell')} "
            f"such as {cell}.",
            list(dict.fromkeys(place for _, place in self.ambiguous))[:10],
            {outcome: feature_setting(name, key, value) for value, outcome in readings.items()},
        )
