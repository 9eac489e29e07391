"""Tables as spreadsheets save them give the right values, or an error that says what to do."""

import importlib
from datetime import date, timedelta

import pandas as pd
import pytest

WEEKS = [date(2024, 1, 1) + timedelta(7 * k) for k in range(4)]
SALES, TV = [1234567.5, 2000.25, 30.0, 45678.0], [0.0, 1500.0, 20.0, 3.0]
PLAIN = "week,sales,télé\n" + "".join(
    f"{week},{sales},{tv}\n" for week, sales, tv in zip(WEEKS, SALES, TV, strict=True)
)


@pytest.fixture
def tables(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath / "examples")
    return importlib.import_module("sales_table")


@pytest.fixture
def read(tables, tmp_path):
    def read(content, channels=("télé",), **options):
        path = tmp_path / "sales.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tables.read_sales(path, "week", "sales", channels, **options)

    return read


def table(dates=WEEKS, sales=SALES, tv=TV):
    return "week;sales;télé\n" + "".join(
        ";".join(map(str, row)) + "\n" for row in zip(dates, sales, tv, strict=False)
    )


def spelled(pattern):
    return table([f"{week:{pattern}}" for week in WEEKS])


SAME = {
    "plain": PLAIN,
    **{name: PLAIN.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "tabs": PLAIN.replace(",", "\t").replace("\n", "\r\n"),
    "old line ends": PLAIN.replace("\n", "\r"),
    "decimal commas": table().replace(".", ","),
    "titles": "sep=;\nWeekly sales, 2024;;\n;;\n"
    + table().replace("\n", "\n\n")
    + "Source: shop\n",
    "total": table() + "Total;1282275.75;1523\n",
    "header again": PLAIN.replace("2024-01-15", "week,sales,télé\n2024-01-15"),
    "header spelling": PLAIN.replace("week,sales", " Week ,SALES"),
    "newest first": table(WEEKS[::-1], SALES[::-1], TV[::-1]),
    "dollars": table(
        sales=["$1,234,567.50", "$2,000.25", "$30", "$45,678"], tv=[0, "1,500", 20, 3]
    ),
    "euros": table(sales=["1.234.567,5 €", "2.000,25 €", "30 €", "45.678"], tv=[0, "1.500", 20, 3]),
    "spaces": table(sales=["1\xa0234\xa0567,5", "2 000,25", "3,0E+01", "45'678"]),
    "accounting": table(
        sales=[" $ 1,234,567.50 ", "$ 2,000.25", "$30.00", "$45,678.00"],
        tv=[" $ -   ", "$ 1,500.00", "20", "3"],
    ),
    "dashes": table(tv=["\N{EN DASH}", "1500,-", 20, 3]),
    "codes": table(
        sales=["USD 1,234,567.5", "2000.25 usd", "US$30", "$45,678"], tv=["- USD", "USD1500", 20, 3]
    ),
    "crowns": table(
        sales=["1 234 567,5 kr", "kr. 2.000,25", "30kr", "45 678 kr"], tv=["- kr", 1500, 20, 3]
    ),
    "total without a label": table() + ";1,282,275.75;1523\n",
    "total in any language": table().replace("télé\n", "télé\nYhteensä 2024;1282276;1523\n"),
    "serial days": table([45292, 45299, 45306, 45313]),
    **{
        pattern: spelled(pattern)
        for pattern in [
            *("%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%Y/%m/%d", "%Y%m%d", "%G-W%V", "%d-%b-%y"),
            *("%A, %B %d, %Y", "%d %b %Y", "%Y-%m-%dT00:00:00+01:00", "%m/%d/%Y 12:00 AM"),
        ]
    },
}


@pytest.mark.parametrize("form", SAME)
def test_other_forms_of_the_same_table(read, form):
    sales = read(SAME[form])
    assert list(sales.target.index.date) == WEEKS
    assert sales.target.tolist() == SALES
    assert sales.spend.to_dict("list") == {"télé": TV}


def test_signs_percentages_and_flags(read):
    sales = read(table(sales=["(1.5)", "\N{MINUS SIGN}2", "3-", "50%"], tv=["TRUE", "no", 1, 0]))
    assert sales.target.tolist() == [-1.5, -2, -3, 0.5]
    assert sales.spend["télé"].tolist() == [1, 0, 1, 0]


def test_a_currency_goes_with_any_sign(read):
    sales = read(table(sales=["$ (1.5)", "($2)", "-$3", "4- USD"]))
    assert sales.target.tolist() == [-1.5, -2, -3, -4]


def test_three_decimals_are_read_where_nothing_suggests_thousands(read):
    text = "week;sales;télé;fuel\n2024-01-01;9.271;3.5;3.595\n2024-01-08;8.5;2;3.582\n"
    sales = read(text, controls=["fuel"])
    assert (sales.target.iloc[0], sales.controls["fuel"].iloc[0]) == (9.271, 3.595)


def test_mixed_conventions_that_leave_no_doubt_are_reported(read, capsys):
    sales = read(table(sales=[f"€{x}" for x in SALES], tv=["$0,0", "$1.500,0", 20, 3]))
    assert (sales.target.tolist(), sales.spend["télé"].tolist()) == (SALES, TV)
    notes = capsys.readouterr().err
    assert "mixes conventions" in notes and "returns are € per $" in notes


GEOS = "week,region,sales,télé\n" + "".join(
    f"{week},{geo},{size * sales},{size * tv}\n"
    for week, sales, tv in zip(WEEKS, SALES, TV, strict=True)
    for geo, size in [("South", 2), ("North", 1), ("All regions", 3)]
)


def test_geos_are_sorted_and_their_totals_skipped(read, capsys):
    sales = read(GEOS.replace("22,North", "22,NORTH"), geo="region")
    assert sales.target.to_dict() == {
        (geo, pd.Timestamp(week)): size * value
        for geo, size in [("North", 1), ("South", 2)]
        for week, value in zip(WEEKS, SALES, strict=True)
    }
    assert sales.spend["télé"].tolist() == [*TV, *(2 * x for x in TV)]
    assert "4 rows whose geo is 'All regions'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "geo", "message"),
    [
        (GEOS, None, "repeats the date.*--geo"),
        (GEOS, "week", "one column of its own"),
        (GEOS.replace("08,North", "08,"), "region", "Line 6.*names no geo"),
        (GEOS.replace("22,North", "22,Nort"), "region", "'North' has no row for 22 Jan 2024"),
        (GEOS.replace("08,North", "08,South"), "region", "'South'.*repeats the date"),
    ],
)
def test_errors_about_geos(read, tables, text, geo, message):
    with pytest.raises(tables.TableError, match=message):
        read(text, geo=geo)


def test_patterns_match_columns_but_exact_names_win(read):
    text = "week,sales,tv_a,tv_b,x [1],x 1\n2024-01-31,1,2,3,4,5\n"
    sales = read(text, channels=["tv_*"], controls=["x [1]"])
    assert (list(sales.spend), list(sales.controls)) == (["tv_a", "tv_b"], ["x [1]"])


def test_skipped_rows_are_reported(read, capsys):
    read(SAME["total"])
    assert "line 6" in capsys.readouterr().err


def test_options_settle_what_the_file_leaves_open(read, tables):
    text = table(sales=["1.234"] * 4, tv=[1] * 4)
    with pytest.raises(tables.TableError, match=r"Line 2, column 'sales': '1\.234'.*--decimal"):
        read(text)
    assert [read(text, decimal=mark).target.iloc[0] for mark in ".,"] == [1.234, 1234]

    text = table([f"01/0{k}/2024" for k in range(1, 5)])
    with pytest.raises(tables.TableError, match=r"Line 3.*01 February.*02 January.*--date-order"):
        read(text)
    seconds = [read(text, date_order=order).target.index[1].date() for order in ("dmy", "mdy")]
    assert seconds == [date(2024, 2, 1), date(2024, 1, 2)]

    text = PLAIN.replace("télé", "Реклама").encode("cp1251")
    with pytest.raises(tables.TableError, match="--encoding"):
        read(text, channels=["Реклама"])
    assert list(read(text, channels=["Реклама"], encoding="cp1251").spend) == ["Реклама"]


@pytest.mark.parametrize("pattern", ["%Y-%m", "%b %Y", "%m/%Y"])
def test_months(read, pattern):
    months = [date(2024, k, 1) for k in range(1, 5)]
    assert list(read(table([f"{x:{pattern}}" for x in months])).target.index.date) == months


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (b"PK\3\4\0\0", "not a text file"),
        ("week,sales,télé\n", "no rows of data"),
        (PLAIN.replace("sales", "revenue"), "no column 'sales'.*'week', 'revenue'"),
        (PLAIN.replace("télé", "télé,Sales"), "two columns 'sales'"),
        (PLAIN.replace("2000.25", "2000,25"), "Line 3 has 4 cells"),
        (PLAIN.replace("2000.25", ""), "Line 3, column 'sales': ''.*Fill it in"),
        (PLAIN.replace("2000.25", "#DIV/0!"), "Line 3.*#DIV/0!"),
        (PLAIN.replace("2000.25", "1e999"), "Line 3.*1e999"),
        (PLAIN.replace("2000.25", "-"), "Line 3.*'-'.*Fill it in"),
        (PLAIN.replace("2000.25", "2 MIO"), "Line 3.*2 MIO.*not a number"),
        (PLAIN.replace("2000.25", "$2k"), "Line 3.*not a number"),
        (PLAIN.replace("2000.25", "2 TEUR"), "Line 3.*not a number"),
        (PLAIN.replace("2000.25", "20€25"), "Line 3.*not a number"),
        (table(tv=["$1", "2 EUR", 3, 4]), r"Line 3.*another currency than '\$1' in line 2"),
        (table(tv=["1.5", "2,25", "3.5", 4]), "Line 3.*'2,25'.*'1.5' in line 2.*mixes conventions"),
        (table(tv=["9.271", "850", "12.500", 0]), "Line 2.*9.271.*9271.*line 2.*mixes conventions"),
        (table(tv=["8412.5", "9.271", "7950.25", 0]), "Line 3.*9.271.*9271.*mixes conventions"),
        (table(sales=["1,5"] * 4, tv=["9,271"] * 4), "Line 2.*9271.*9.271.*mixes conventions"),
        (PLAIN.replace("1500", "-1500"), "Line 3.*-1500.*negative spend"),
        (PLAIN.replace("2024-01-08", "2024-02-30"), "Line 3.*2024-02-30.*not a date"),
        (PLAIN.replace("2024-01-22", ""), "Line 5.*not a date"),
        (PLAIN.replace("2024-01-22", "2024-01-29"), "Line 5.*14 days after.*missing rows"),
        (PLAIN.replace("2024-01-22", "2024-01-08"), "Line 5.*repeats the date of line 3"),
    ],
)
def test_errors_name_the_line_and_the_value(read, tables, text, message):
    with pytest.raises(tables.TableError, match=message):
        read(text)


def test_a_column_has_one_role(read, tables):
    with pytest.raises(tables.TableError, match="'sales' is given two roles"):
        read(PLAIN, channels=["s*"])
