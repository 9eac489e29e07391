"""Read a table of sales and spend as spreadsheets save it.

Whatever the file settles is worked out: encoding, separator, header row, decimal mark and the order
of day and month. Whatever it leaves open is a `TableError` that names the line, value and remedy.

    python examples/sales_table.py sales.csv --date week --target sales --channels "spend_*"
"""

import argparse
import csv
import fnmatch
import io
import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit
from table_cells import Cell, TableError, note
from table_dates import DATE_ORDERS, date_parts, read_dates
from table_numbers import DECIMAL_MARKS, number, read_numbers

_TOTAL = re.compile(r"(?i)(grand |sub)?(total|sum|gesamt)")
_ALL_GEOS = re.compile(r"(?i)(grand |sub)?totals?|sum(me)?|gesamt|all( \w+s)?")


@dataclass(frozen=True)
class Sales:
    """One row for each period, indexed by evenly spaced, ascending dates.

    With geos, the index has two levels, the geo and the date, and each geo has the same dates.
    """

    target: pd.Series
    spend: pd.DataFrame
    controls: pd.DataFrame


class Row(NamedTuple):
    line: int
    cells: list[str]

    def text(self, column: int) -> str:
        """A cell, which is empty if the row ends before it."""
        return "".join(self.cells[column : column + 1])


def read_sales(
    path: Path,
    date: str,
    target: str,
    channels: Sequence[str],
    controls: Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    geo: str | None = None,
) -> Sales:
    """The named columns of a CSV file. Channels and controls may be patterns, like "spend_*"."""
    header, rows = _find_table(_read_text(path, encoding), [date, target])
    labels = [date, geo] if geo else [date]
    roles = [_positions(header, names) for names in (labels, [target], channels, controls)]
    used = [at for role in roles for at in role]
    if twice := [header.cells[at] for at in used if used.count(at) > 1]:
        raise TableError(f"The column {twice[0]!r} is given two roles: name it only once.")
    if len(roles[0]) != len(labels) or len(roles[1]) != 1:
        raise TableError("--date, --target and --geo must each name one column of its own.")
    rows = _data_rows(header, rows, roles[0][0], roles[1][0])
    if geo:
        rows = _without_all_geos(rows, roles[0][1])
    keys, target_cells, spend, others = (
        [[Cell(row.line, header.cells[at], row.text(at)) for row in rows] for at in role]
        for role in roles
    )
    index = _geo_index(*keys, date_order) if geo else _date_index(keys[0], date_order)
    table = pd.DataFrame(read_numbers(target_cells[0], spend, others, decimal), index)
    end = 1 + len(spend)
    if negative := np.argwhere(table.iloc[:, 1:end] < 0).tolist():
        row, channel = negative[0]
        cell = spend[channel][row]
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


def _data_rows(header: Row, rows: list[Row], date_column: int, target_column: int) -> list[Row]:
    """`rows` without notes, totals and repeats of the header, each of which is reported."""
    kept = []
    for row in rows:
        first, *others = filter(None, row.cells)
        is_dated = len(date_parts(row.text(date_column))) > 0
        is_total = not is_dated and (
            any(map(_TOTAL.match, [first, row.text(date_column)]))
            or _adds_up(row, rows, date_column, target_column)
        )
        is_note = not (first[0].isdigit() or any(map(str.isdigit, "".join(others))))
        if not is_dated and (is_total or is_note or row.cells == header.cells):
            note(f"Skipped line {row.line}, which starts with {first[:40]!r}.")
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


def _adds_up(row: Row, rows: list[Row], date_column: int, target_column: int) -> bool:
    """Whether `row` has the total of the dated rows' target, and so is one whatever its label."""
    if not re.search(r"\d", row.text(target_column)):
        return False
    texts = [other.text(target_column) for other in rows if date_parts(other.text(date_column))]
    for mark in DECIMAL_MARKS:
        total, *values = (number(text, mark) for text in [row.text(target_column), *texts])
        # Each cell may have been rounded for display, but a forgotten date must not pass.
        if (
            total
            and None not in values
            and len(values) > 1
            and np.isclose(total, sum(values), 1e-3)
        ):
            return True
    return False


def _without_all_geos(rows: list[Row], geo_column: int) -> list[Row]:
    """`rows` without those that add up the geos of a period, which would count everything twice."""
    totals = [row for row in rows if _ALL_GEOS.fullmatch(row.text(geo_column))]
    if len(totals) in (0, len(rows)):
        return rows
    note(f"Skipped {len(totals)} rows whose geo is {totals[0].text(geo_column)!r}, as totals.")
    return [row for row in rows if not _ALL_GEOS.fullmatch(row.text(geo_column))]


def _date_index(cells: list[Cell], date_order: str | None) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(read_dates(cells, date_order), name=cells[0].column)


def _geo_index(dates: list[Cell], geos: list[Cell], date_order: str | None) -> pd.MultiIndex:
    """The geo and date of each row. Geos that differ only in case are one, as first spelled."""
    rows_of: dict[str, list[int]] = {}
    for at, cell in enumerate(geos):
        if not cell.text:
            raise TableError(f"{cell} names no geo: fill it in on every row.")
        rows_of.setdefault(_key(cell.text), []).append(at)
    labels, days_of = {}, {}
    for rows in rows_of.values():
        name = geos[rows[0]].text
        try:
            days = _date_index([dates[at] for at in rows], date_order)
        except TableError as error:
            raise TableError(f"For the geo {name!r}: {error}") from None
        labels |= {at: (name, day) for at, day in zip(rows, days, strict=True)}
        days_of[name] = set(days)
    every_day = set().union(*days_of.values())
    for name, days in days_of.items():
        if missing := sorted(every_day - days):
            raise TableError(
                f"The geo {name!r} has no row for {missing[0]:%d %b %Y}, and lacks {len(missing)} "
                f"of the {len(every_day)} dates: add its rows, or correct its spelling or dates."
            )
    names = [geos[0].column, dates[0].column]
    return pd.MultiIndex.from_tuples([labels[at] for at in range(len(geos))], names=names)


# The command line


def add_arguments(parser: argparse.ArgumentParser, with_geo: bool = True) -> None:
    group = parser.add_argument_group("your own data")
    group.add_argument("csv", nargs="?", type=Path, help="a table with a row for each period")
    group.add_argument("--date", help="the column of dates")
    group.add_argument("--target", help="the column to explain, such as sales")
    names = {"nargs": "+", "default": [], "metavar": "NAME"}
    group.add_argument("--channels", **names, help="columns of spend; 'tv_*' matches several")
    group.add_argument("--controls", **names, help="columns of other causes, such as prices")
    parser.set_defaults(geo=None)
    if with_geo:
        group.add_argument("--geo", help="the column of regions, if each has its own rows")
    group.add_argument("--decimal", choices=DECIMAL_MARKS, metavar="MARK", help="if ambiguous")
    group.add_argument("--date-order", choices=DATE_ORDERS, help="if ambiguous")
    group.add_argument("--encoding", help="if letters come out garbled; for example cp1251")


def from_arguments(args: argparse.Namespace) -> Sales:
    if missing := [name for name in ("csv", "date", "target", "channels") if not vars(args)[name]]:
        raise TableError(
            f"Give a CSV file with --date, --target and --channels: {missing[0]} is missing."
        )
    columns = args.date, args.target, args.channels, args.controls
    return read_sales(args.csv, *columns, args.decimal, args.date_order, args.encoding, args.geo)


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a name's letters.
    parser = argparse.ArgumentParser(description="Print a table as the demo reads it.")
    add_arguments(parser)
    try:
        sales = from_arguments(parser.parse_args())
    except (TableError, OSError) as error:
        sys.exit(f"error: {error}")
    print(pd.concat([sales.target, sales.spend, sales.controls], axis=1).to_csv(), end="")
