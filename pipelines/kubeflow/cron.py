"""Ordinary cron, and Kubeflow's form of it."""

import re
from datetime import datetime
from itertools import islice

from cronsim import CronSim, CronSimError

from components.core.errors import InputError

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_VALUE = r"([0-9]{1,2}|[a-z]{3})"
_PART = rf"(\*|{_VALUE}(-{_VALUE})?)(/[0-9]{{1,2}})?"
_FIELD = re.compile(rf"{_PART}(,{_PART})*")


def translated(expression: str) -> str:
    """With the seconds first: Kubeflow takes five fields too, and misreads them."""
    written = " ".join(expression.lower().split())
    fields = _NAMED.get(written, written).split()
    if len(fields) != 5 or not all(map(_FIELD.fullmatch, fields)):
        raise InputError(
            "--cron takes five fields: minute, hour, day, month and weekday, as in '0 3 * * *'. "
            f"{expression!r} isn't that."
        )
    try:
        read = CronSim(" ".join(fields), datetime.min)
    except CronSimError as error:
        raise InputError(f"--cron {expression!r} can't be used: {str(error).lower()}.") from None
    # Kubeflow has no weekday 7, and takes a star anywhere in a list as one at its start.
    weekdays = {day % 7 for day in read.weekdays if isinstance(day, int)}
    numbers = read.minutes, read.hours, read.days, read.months, weekdays
    for place, (field, values) in enumerate(zip(fields, numbers, strict=True)):
        is_plain = "*" not in field[1:] and (
            place < 4 or re.fullmatch(r"\*(/\d+)?|[0-6,-]+", field)
        )
        if not is_plain:
            listed = ",".join(map(str, sorted(values)))
            fields[place] = f"{field.partition(',')[0]},{listed}" if field[0] == "*" else listed
    return " ".join(["0", *fields])


def next_times(six_fields: str, now: datetime, number: int = 3) -> list[datetime]:
    """Nothing for a schedule that someone else wrote, in a form that only Kubeflow reads."""
    try:
        return list(islice(CronSim(six_fields, now), number))
    except CronSimError:
        return []
