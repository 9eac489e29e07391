"""Read a table of sales and spend as spreadsheets save it.

Whatever the file settles is worked out: encoding, separator, header row, decimal mark and the order
of day and month. Whatever it leaves open is a `TableError` that names the line, value and remedy.

    python examples/sales_table.py sales.csv --date week --target sales --channels "spend_*"
"""

import argparse
import calendar
import csv
import fnmatch
import io
import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

DATE_ORDERS = ("ymd", "dmy", "mdy")
DECIMAL_MARKS = (".", ",")


class TableError(ValueError):
    """The table cannot be used, or can be read in more than one way."""


@dataclass(frozen=True)
class Sales:
    """One row for each period, indexed by evenly spaced, ascending dates."""

    target: pd.Series
    spend: pd.DataFrame
    controls: pd.DataFrame


class Row(NamedTuple):
    line: int
    cells: list[str]


class Cell(NamedTuple):
    line: int
    column: str
    text: str

    def __str__(self) -> str:
        return f"Line {self.line}, column {self.column!r}: {self.text!r}"


def read_sales(
    path: Path,
    date: str,
    target: str,
    channels: Sequence[str],
    controls: Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
) -> Sales:
    """The named columns of a CSV file. Channels and controls may be patterns, like "spend_*"."""
    header, rows = _find_table(_read_text(path, encoding), [date, target])
    roles = [_positions(header, names) for names in ([date], [target], channels, controls)]
    used = [at for role in roles for at in role]
    if twice := [header.cells[at] for at in used if used.count(at) > 1]:
        raise TableError(f"The column {twice[0]!r} is given two roles: name it only once.")
    rows = _data_rows(header, rows, used[0])
    date_cells, *columns = (
        [Cell(row.line, header.cells[at], "".join(row.cells[at : at + 1])) for row in rows]
        for at in used
    )
    index = pd.DatetimeIndex(_read_dates(date_cells, date_order), name=date_cells[0].column)
    table = pd.DataFrame(_read_numbers(columns, decimal), index)
    end = 1 + len(roles[2])
    if negative := np.argwhere(table.iloc[:, 1:end] < 0).tolist():
        row, channel = negative[0]
        cell = columns[1 + channel][row]
        raise TableError(f"{cell} is negative spend: set a refund against the period it was for.")
    table = table.sort_index()
    return Sales(table.iloc[:, 0], table.iloc[:, 1:end], table.iloc[:, end:])


# Rows and columns


def _read_text(path: Path, encoding: str | None) -> str:
    given = [encoding] if encoding else []
    text = UnicodeDammit(
        path.read_bytes(), given, user_encodings=["utf-8", "cp1252"]
    ).unicode_markup
    if text is None or "\0" in text:
        raise TableError(
            f"{path} is not a text file, or has NUL bytes: save it again as CSV UTF-8."
        )
    return text


def _tidy(text: str) -> str:
    """`text` without invisible characters, and with plain digits and single spaces."""
    text = unicodedata.normalize("NFKC", text)
    return " ".join("".join(c for c in text if unicodedata.category(c) != "Cf").split())


def _key(name: str) -> str:
    return _tidy(name).casefold()


def _split(text: str, separator: str) -> list[Row]:
    """The rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, [_tidy(cell) for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise TableError(f"Line {line}: {error}. Look for a quote that is never closed.") from None
    return [row for row in rows if any(row.cells)]


def _find_table(text: str, names: Sequence[str]) -> tuple[Row, list[Row]]:
    """The header and the rows below it. The right separator is the one that reveals `names`."""

    def score(rows: list[Row], at: int) -> tuple[int, int]:
        keys = {_key(cell) for cell in rows[at].cells}
        return sum(_key(name) in keys for name in names), sum(key[:1].isalpha() for key in keys)

    splits = [_split(text, separator) for separator in ",;\t|"]
    candidates = [(rows, at) for rows in splits for at in range(len(rows))]
    if not candidates:
        raise TableError("The file is empty.")
    rows, at = max(candidates, key=lambda candidate: score(*candidate))
    return rows[at], rows[at + 1 :]


def _positions(header: Row, names: Sequence[str]) -> list[int]:
    keys, found = [_key(cell) for cell in header.cells], []
    for name in names:
        wanted = _key(name)
        matches = [wanted] if wanted in keys else fnmatch.filter(filter(None, keys), wanted)
        if not matches:
            raise TableError(
                f"There is no column {name!r}. Line {header.line}, which looks most like a header, "
                f"has {', '.join(repr(cell) for cell in header.cells if cell)}."
                + ("" if name.isascii() else " If letters are garbled there, pass --encoding.")
            )
        if repeated := [key for key in matches if keys.count(key) > 1]:
            raise TableError(f"Line {header.line} has two columns {repeated[0]!r}: rename one.")
        found += map(keys.index, matches)
    return list(dict.fromkeys(found))


def _data_rows(header: Row, rows: list[Row], date_column: int) -> list[Row]:
    """`rows` without notes, totals and repeats of the header, each of which is reported."""
    kept = []
    for row in rows:
        first, *others = filter(None, row.cells)
        is_dated = len(_date_parts("".join(row.cells[date_column : date_column + 1]))) > 0
        is_total = re.match(r"(?i)(grand |sub)?(total|sum|gesamt)", first)
        is_note = not (first[0].isdigit() or any(map(str.isdigit, "".join(others))))
        if not is_dated and (is_total or is_note or row.cells == header.cells):
            print(f"Skipped line {row.line}, which starts with {first[:40]!r}.", file=sys.stderr)
        elif any(row.cells[len(header.cells) :]):
            raise TableError(
                f"Line {row.line} has {len(row.cells)} cells, but the header has "
                f"{len(header.cells)}: put quotes around values that contain the separator."
            )
        else:
            kept.append(row)
    if not kept:
        raise TableError(f"There are no rows of data below the header in line {header.line}.")
    return kept


# Numbers

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def _number(text: str, mark: str) -> float | None:
    """The value of `text` if `mark` is the decimal mark, or `None` if it then has none."""
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    text = "".join(c for c in text if unicodedata.category(c) != "Sc").replace(
        "\N{MINUS SIGN}", "-"
    )
    scale = 0.01 if text.endswith("%") else 1
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text.removesuffix("%").strip())
    thousands = "[ '\N{RIGHT SINGLE QUOTATION MARK}" + ("," if mark == "." else ".") + "]"
    whole = rf"[1-9]\d{{0,2}}(?:{thousands}\d\d\d?)*{thousands}\d{{3}}|\d*"
    match = re.fullmatch(rf"([-+]?) ?({whole})(?:[{mark}](\d*))?([eE][-+]?\d+)?", text)
    if not match or not (match[2] or match[3]):
        return None
    value = float(f"{match[1]}{re.sub(thousands, '', match[2])}.{match[3] or 0}{match[4] or ''}")
    return value * scale if np.isfinite(value) else None


def _number_readings(column: list[Cell], marks: Sequence[str]) -> dict[str, list[float | None]]:
    """The column's values under each decimal mark that fits all of it."""
    readings = {mark: [_number(cell.text, mark) for cell in column] for mark in marks}
    if fitting := {mark: values for mark, values in readings.items() if None not in values}:
        return fitting
    mark = min(readings, key=lambda mark: readings[mark].count(None))
    cell = column[readings[mark].index(None)]
    raise TableError(
        f"{cell} is not a number like 1234{mark}5. "
        + (
            "Correct it."
            if re.search(r"\d", cell.text)
            else "Fill it in, with 0 if there was none."
        )
    )


def _read_numbers(columns: list[list[Cell]], decimal: str | None) -> dict[str, list[float | None]]:
    """A column that fits both decimal marks follows those that fit only one."""
    readings = [
        _number_readings(column, [decimal] if decimal else DECIMAL_MARKS) for column in columns
    ]
    proven = {mark for reading in readings if len(reading) == 1 for mark in reading}
    table = {}
    for column, reading in zip(columns, readings, strict=True):
        if len(reading) == 2 and len(proven) == 1:
            reading = {mark: reading[mark] for mark in proven}
        for cell, *values in zip(column, *reading.values(), strict=True):
            if len(set(values)) > 1:
                raise TableError(
                    f"{cell} is {values[0]:g} with a decimal point, but {values[1]:g} with a "
                    "decimal comma: pass --decimal . or --decimal ,"
                )
        table[column[0].column] = next(iter(reading.values()))
    return table


# Dates

_MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
} | {"sept": 9}
_WEEKDAYS = {name.lower() for name in (*calendar.day_name, *calendar.day_abbr)}
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def _date_parts(text: str) -> list[str]:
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
        parts = _date_parts(text)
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
                "add up the rows of each period."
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


def _read_dates(cells: list[Cell], date_order: str | None) -> Sequence[date]:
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


# The command line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("your own data")
    group.add_argument("csv", nargs="?", type=Path, help="a table with a row for each period")
    group.add_argument("--date", help="the column of dates")
    group.add_argument("--target", help="the column to explain, such as sales")
    names = {"nargs": "+", "default": [], "metavar": "NAME"}
    group.add_argument("--channels", **names, help="columns of spend; 'tv_*' matches several")
    group.add_argument("--controls", **names, help="columns of other causes, such as prices")
    group.add_argument("--decimal", choices=DECIMAL_MARKS, metavar="MARK", help="if ambiguous")
    group.add_argument("--date-order", choices=DATE_ORDERS, help="if ambiguous")
    group.add_argument("--encoding", help="if letters come out garbled; for example cp1251")


def from_arguments(args: argparse.Namespace) -> Sales:
    if missing := [name for name in ("csv", "date", "target", "channels") if not vars(args)[name]]:
        raise TableError(
            f"Give a CSV file with --date, --target and --channels: {missing[0]} is missing."
        )
    columns = args.date, args.target, args.channels, args.controls
    return read_sales(args.csv, *columns, args.decimal, args.date_order, args.encoding)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print a table as the demo reads it.")
    add_arguments(parser)
    try:
        sales = from_arguments(parser.parse_args())
    except (TableError, OSError) as error:
        sys.exit(f"error: {error}")
    print(pd.concat([sales.target, sales.spend, sales.controls], axis=1).to_csv(), end="")
