"""Read a column of evenly spaced dates, in whichever order of day, month and year fits it."""

import calendar
import re
from collections.abc import Sequence
from datetime import date, timedelta

import numpy as np
from table_cells import Cell, TableError

DATE_ORDERS = ("ymd", "dmy", "mdy")

_MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
} | {"sept": 9}
_WEEKDAYS = {name.lower() for name in (*calendar.day_name, *calendar.day_abbr)}
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def date_parts(text: str) -> list[str]:
    """The numbers and month names in `text`, less any time of day. Empty if it has other words."""
    text = re.sub(r"t?\d\d?:\d\d.*|(?<=\d)(st|nd|rd|th)\b", "", text.lower())
    parts = [part for part in re.findall(r"\d+|[a-z]+", text) if part not in _WEEKDAYS]
    return parts if all(part.isdigit() or part in _MONTHS or part == "w" for part in parts) else []


def _date(text: str, order: str) -> date | None:
    """The day that `text` names if its fields come in `order`, or `None` if it then names none."""
    try:
        if re.fullmatch(r"[2-6]\d{4}([.,]\d+)?", text):  # A date cell that lost its format.
            return _SPREADSHEET_EPOCH + timedelta(int(text[:5]))
        if re.fullmatch(r"\d{8}|\d{4}-?W\d\d(-?\d)?", text):
            return date.fromisoformat(text)
        parts = date_parts(text)
        first, second, *_ = parts
        if first.isdigit() and len(first) == 4:
            order = "ymd"
        elif len(parts[-1]) == 4 and (first in _MONTHS or second in _MONTHS):
            order = "mdy" if first in _MONTHS else "dmy"
        if len(parts) == 2:  # A month stands for its first day.
            parts.insert(order.index("d"), "1")
        fields = dict(zip(order, parts, strict=True))
        year, month = int(fields["y"]), _MONTHS.get(fields["m"]) or int(fields["m"])
        year += (2000 if year < 69 else 1900) * (len(fields["y"]) == 2)
        return date(year, month, int(fields["d"])) if 1900 <= year < 2200 else None
    except ValueError:
        return None


def _irregularity(cells: list[Cell], days: Sequence[date]) -> str | None:
    """What is wrong with the spacing of the dates, if anything. Carry-over needs equal periods."""
    order = np.argsort(days, kind="stable")
    gaps = np.diff([days[at].toordinal() for at in order])
    usual = np.median(gaps) if gaps.size else 0
    for before, after, gap in zip(order, order[1:], gaps, strict=False):
        if not gap:
            return (
                f"{cells[after]} repeats the date of line {cells[before].line}: "
                "add up the rows of each period or, in media_mix.py, name the geos with --geo."
            )
    for before, after, gap in zip(order, order[1:], gaps, strict=False):
        if abs(gap - usual) > 0.12 * usual:  # Months differ by up to three days.
            return (
                f"{cells[after]} is {gap} days after {cells[before].text!r}, but most rows are "
                f"{usual:g} days apart: correct the date, or add the missing rows."
            )
    if usual > 92:
        return f"The rows are {usual:g} days apart: the model needs periods of a quarter or less."
    return None


def read_dates(cells: list[Cell], date_order: str | None) -> Sequence[date]:
    """The one reading under which all dates exist and are evenly spaced."""
    orders = [date_order] if date_order else DATE_ORDERS
    readings = {order: [_date(cell.text, order) for cell in cells] for order in orders}
    fitting = {
        tuple(filter(None, days)): order for order, days in readings.items() if None not in days
    }
    if not fitting:
        order = min(readings, key=lambda order: readings[order].count(None))
        cell = cells[readings[order].index(None)]
        raise TableError(f"{cell} is not a date in {order} order: write it like 2024-01-31.")
    even = [days for days in fitting if not _irregularity(cells, days)]
    if not even:
        likeliest = min(fitting, key=lambda days: len(set(np.diff(sorted(days)))))
        raise TableError(_irregularity(cells, likeliest))
    for cell, *days in zip(cells, *even, strict=True):
        if len(set(days)) > 1:
            raise TableError(
                f"{cell} could be {' or '.join(f'{day:%d %B %Y}' for day in days)}: "
                f"pass {' or '.join(f'--date-order {fitting[days]}' for days in even)}."
            )
    return even[0]
