"""Read columns of numbers and amounts of money, with either decimal mark."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from table_cells import Cell, TableError, note

DECIMAL_MARKS = (".", ",")
_MARK_NAMES = {".": "a decimal point", ",": "a decimal comma"}
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_DASHES = str.maketrans(dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}", "-"))

# Only known words are taken for a currency, since others scale the number: 5 MIO, 12k, 3 TEUR.
_CODES = (
    "AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY "
    "KES KRW KWD MAD MXN MYR NGN NOK NZD PEN PHP PKR PLN QAR RMB RON RSD RUB SAR SEK SGD THB TRY "
    "TWD UAH USD VND ZAR"
)
_ABBREVIATIONS = "kr zł Kč Ft lei Fr Rs Rp RM TL 円 元"
_SYMBOLS = "".join(c for c in map(chr, range(0x2100)) if unicodedata.category(c) == "Sc")
_UNIT = (
    rf"(?:US|CA?|AU?|NZ|HK|NT|MX|R|S)\$|[{_SYMBOLS}]"
    rf"|(?:{'|'.join(f'{_CODES} {_ABBREVIATIONS}'.split())})\.?"
)
# A currency stands before or after the digits, inside or outside a sign or brackets.
_CURRENCY = re.compile(rf"(?i)(?<![\d.,])(?:{_UNIT})(?![^\W\d])|(?<![^\W\d])(?:{_UNIT})(?=[-) ]*$)")
_SAME_CURRENCY = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}


def _without_currency(text: str) -> str:
    """`text` without the currencies at its ends. One that parts the digits makes it no number."""
    digits = [at for at, c in enumerate(text) if c.isdigit()] or [-1]

    def removed(match: re.Match[str]) -> str:
        return match[0] if digits[0] < match.start() < digits[-1] else ""

    return _CURRENCY.sub(removed, text.translate(_DASHES)).strip()


def number(text: str, mark: str) -> float | None:
    """The value of `text` if `mark` is the decimal mark, or `None` if it then has none."""
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    has_currency, text = _CURRENCY.search(text), _without_currency(text)
    if has_currency and text == "-":  # A spreadsheet's accounting format writes zero so.
        return 0.0
    scale = 0.01 if text.endswith("%") else 1
    text = re.sub(r"[.,]--?$", "", text.removesuffix("%").strip())  # "12,-" is 12 and no cents.
    text = re.sub(r"^\( ?(.*?) ?\)$|^(.*?) ?-$", r"-\1\2", text)
    thousands = "[ '\N{RIGHT SINGLE QUOTATION MARK}" + ("," if mark == "." else ".") + "]"
    whole = rf"[1-9]\d{{0,2}}(?:{thousands}\d\d\d?)*{thousands}\d{{3}}|\d*"
    match = re.fullmatch(rf"([-+]?) *({whole})(?:[{mark}](\d*))?([eE][-+]?\d+)?", text)
    if not match or not (match[2] or match[3]):
        return None
    value = float(f"{match[1]}{re.sub(thousands, '', match[2])}.{match[3] or 0}{match[4] or ''}")
    return value * scale if np.isfinite(value) else None


class _Column:
    """The readings of some cells under each decimal mark.

    Attributes:
        marks: Those of the allowed marks under which every cell is a number.
        open_rows: The rows whose value depends on the mark, such as "9.271".
    """

    def __init__(self, cells: list[Cell], allowed: Sequence[str], is_spend: bool = False) -> None:
        self.cells, self.name = cells, cells[0].column
        # A lone dash may also stand for an unknown value, but spend that is not listed is none.
        texts = ["0" if is_spend and c.text.translate(_DASHES) == "-" else c.text for c in cells]
        self.values = {mark: [number(text, mark) for text in texts] for mark in DECIMAL_MARKS}
        self.marks = [mark for mark in allowed if None not in self.values[mark]]
        if not self.marks:
            raise self._not_a_number(allowed)
        pairs = enumerate(zip(*self.values.values(), strict=True))
        self.open_rows = [row for row, (a, b) in pairs if None not in (a, b) and a != b]

    def _not_a_number(self, allowed: Sequence[str]) -> TableError:
        mark, other = sorted(
            DECIMAL_MARKS, key=lambda m: (m not in allowed, self.values[m].count(None))
        )
        row = self.values[mark].index(None)
        cell = self.cells[row]
        if self.values[other][row] is not None and other in allowed:
            return TableError(
                f"{cell} has {_MARK_NAMES[other]}, but {self.proof(mark).text!r} in line "
                f"{self.proof(mark).line} has {_MARK_NAMES[mark]}. The column mixes conventions: "
                "write all of it in one."
            )
        remedy = (
            "Correct it."
            if re.search(r"\d", cell.text)
            else "Fill it in, with 0 if there was none."
        )
        return TableError(f"{cell} is not a number like 1234{mark}5. {remedy}")

    def proof(self, mark: str) -> Cell:
        """The first cell that is a number only if `mark` is the decimal mark."""
        ours, theirs = self.values[mark], self.values[_other(mark)]
        rows = (row for row, x in enumerate(ours) if x is not None and theirs[row] is None)
        return self.cells[next(rows, 0)]

    def readings(self, row: int) -> str:
        """The two values of one of the `open_rows`, for a message."""
        point, comma = (self.values[mark][row] for mark in DECIMAL_MARKS)
        readings = f"{point:g} with a decimal point, but {comma:g} with a decimal comma"
        return f"{self.cells[row]} is {readings}"

    def doubtful_row(self, mark: str, is_money: bool) -> int | None:
        """A row that `mark` reads as having three decimals, where thousands seem to be meant."""
        values = np.abs(self.values[mark])
        rows = [row for row in self.open_rows if mark in _without_currency(self.cells[row].text)]
        rest = sorted(set(np.flatnonzero(values)) - set(rows))
        if not rows or any(re.search(rf"[{mark}]\d{{3}}", self.cells[row].text) for row in rest):
            return None
        # Money seldom has three decimals, unless some of its other rows show that it has decimals.
        if is_money and len(self.marks) > 1:
            return rows[0]
        # Otherwise the rest of the column tells: it lies nearer to one reading or to the other.
        is_nearer_thousands = rest and np.median(values[rest]) > 1000**0.5 * np.median(values[rows])
        return rows[0] if is_nearer_thousands else None


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def read_numbers(
    target: list[Cell], spend: list[list[Cell]], controls: list[list[Cell]], decimal: str | None
) -> dict[str, list[float | None]]:
    """The values of each column. One that fits both decimal marks follows those that fit one."""
    allowed = [decimal] if decimal else DECIMAL_MARKS
    money = [_Column(target, allowed), *(_Column(cells, allowed, is_spend=True) for cells in spend)]
    columns = [*money, *(_Column(cells, allowed) for cells in controls)]
    _check_currencies(target, spend, controls)
    if decimal:
        return {column.name: column.values[decimal] for column in columns}

    proofs = {c.marks[0]: c.proof(c.marks[0]) for c in reversed(columns) if len(c.marks) == 1}
    if len(proofs) > 1:
        found = (f"{cell.column!r} has {_MARK_NAMES[mark]}" for mark, cell in proofs.items())
        note(f"The file mixes conventions: the column {' and '.join(found)}.")
    table = {}
    for column in columns:
        marks = column.marks if len(column.marks) == 1 or len(proofs) != 1 else list(proofs)
        if len(marks) > 1 and column.open_rows:
            remedy = (
                "and the file's other columns mix the two: write them all in one"
                if proofs
                else "and no other cell tells which: pass --decimal . or --decimal ,"
            )
            raise TableError(f"{column.readings(column.open_rows[0])}, {remedy}")
        mark = marks[0]
        if (row := column.doubtful_row(mark, is_money=column in money)) is not None:
            proof = column.proof(mark) if len(column.marks) == 1 else proofs[mark]
            raise TableError(
                f"{column.readings(row)}. It looks like thousands, yet {proof.text!r} in line "
                f"{proof.line}, column {proof.column!r}, has {_MARK_NAMES[mark]}. If the file "
                f"mixes conventions, write it all in one; if not, pass --decimal {mark}"
            )
        table[column.name] = column.values[mark]
    return table


def _currencies(cells: Sequence[Cell]) -> dict[str, Cell]:
    """The first cell in each currency. In "CAD $5" the code decides, since many share the sign."""
    found: dict[str, Cell] = {}
    for cell in cells:
        if units := _CURRENCY.findall(cell.text):
            unit = max(units, key=len).upper().rstrip(".")
            found.setdefault(_SAME_CURRENCY.get(unit, unit), cell)
    return found


def _check_currencies(
    target: list[Cell], spend: list[list[Cell]], controls: list[list[Cell]]
) -> None:
    """Amounts that are added up or compared must be in one currency."""
    groups = [target, [cell for column in spend for cell in column], *controls]
    of_target, of_spend, *_ = currencies = [_currencies(cells) for cells in groups]
    for found in currencies:
        if len(found) > 1:
            first, second, *_ = found.values()
            raise TableError(
                f"{second} is in another currency than {first.text!r} in line {first.line}, "
                f"column {first.column!r}: convert the amounts to one, and mark them alike."
            )
    if of_target and of_spend and of_target.keys() != of_spend.keys():
        (sales,), (spent,) = of_target, of_spend
        note(f"The target is in {sales} and spend in {spent}, so returns are {sales} per {spent}.")
