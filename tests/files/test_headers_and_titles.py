"""No row is lost as a header or a title, and no header or title is read as a row."""

from datetime import date
from decimal import Decimal

import pytest

from seeknal_dagster.common.errors import NodeError

HEADERLESS = [
    "05 Jan 2026,Bakery,$4.50\n06 Jan 2026,Grocer,$12.00\n",
    '"Jan 5, 2026",Bakery\n"Jan 6, 2026",Grocer\n',
    "05-JAN-26;Bakery\n06-JAN-26;Grocer\n",
    "Bakery,(4.50)\nGrocer,12.00\n",
    "Bakery;4,50 €\nGrocer;12,00 €\n",
    "Bakery,EUR 4.50\nGrocer,EUR 12.00\n",
    "North,12%\nSouth,7%\n",
    "Ann,ann@example.com\nBo,bo@example.com\n",
    "Ann,yes\nBo,no\n",
    "2026-01-05,Bakery,2024\n2026-01-06,Grocer,12\n",
]
AMBIGUOUS = [
    "INV-001,Bakery\nINV-002,Grocer\n",
    "Ann,Oslo\nBo,Oslo\n",
    "Ann,n/a\nBo,5\n",
    "Ann,\nBo,5\n",
    "pending,2026-01-05,4.50\n12,2026-01-06,3.00\n",
    "Bakery,2024\nGrocer,12\n",
    "name,1,2,3\nBo,5,3,4\n",
]
HEADERS = [
    "Port,2024,2025\nOslo,10,20\n",
    "Port,2025,2020,2015\nOslo,..,..,3\n",
    "Port,1/22/20,1/23/20\nOslo,10,20\n",
    "Port,Jan 2026,Feb 2026\nOslo,10,20\n",
    "Port,0-4,5-9\nOslo,10,20\n",
    "Port,Yes,No\nOslo,10,20\n",
    "id,1,2,3\n7,5,3,4\n",
    "id,2024\n7,12\n",
    "field1,field2\nvalue1,value2\n",
    "Name,2026-01-01,2026-01-02\nBo,present,absent\n",
]
STATISTICS = (
    '"Source","Port office",\n\n"Updated","2026-01-31",\n\n"Port","Code","2024","2025",\n'
    '"Oslo","OSL","10","20",\n"Bergen","BGO","","7",\n'
)


@pytest.mark.parametrize("text", HEADERLESS)
def test_a_first_row_of_values_is_data(read_source, text):
    assert len(read_source(text).rows) == 2


@pytest.mark.parametrize("text", AMBIGUOUS)
def test_an_ambiguous_first_row_names_the_header_param(read_source, text):
    with pytest.raises(NodeError, match=r"Line 1 .*`header: false`"):
        read_source(text)
    assert len(read_source(header=False).rows) == 2


@pytest.mark.parametrize("text", HEADERS)
def test_years_dates_and_ranges_may_name_columns(read_source, text):
    result = read_source(text)
    assert (list(result.types), len(result.rows)) == (text.split("\n")[0].split(","), 1)


def test_titles_above_a_header_of_years_are_skipped(read_source):
    result = read_source(STATISTICS)
    assert list(result.types) == ["Port", "Code", "2024", "2025"]
    assert result.rows == [("Oslo", "OSL", 10, 20), ("Bergen", "BGO", None, 7)]


def test_a_title_padded_beyond_the_table_is_skipped(read_source):
    assert read_source("Sales,,,\n,,,\nk,v,,\na,1,,\nb,2,,\n").rows == [("a", 1), ("b", 2)]


@pytest.mark.parametrize(
    ("preamble", "table"),
    [
        ("Account,Main,EUR,\n,,,\n", "day,text,amount,balance\n2026-01-05,Rent,-5,10\n"),
        ("Source,Port office\n\n", "port,count\nOslo,5\n"),
        ("Account,Main\nBalance,£10\nLimit,£20\n\n", "day,text,amount\n05 Jan 2026,Rent,£5\n"),
        ("Totals\n\n", "count\n5\n"),
        ("Note,\n" * 12, "port,count\nOslo,5\n"),
    ],
)
def test_a_preamble_that_resembles_a_table_names_the_skip_param(read_source, preamble, table):
    line_count = preamble.count("\n")
    with pytest.raises(NodeError, match=f"`skip: {line_count}`"):
        read_source(preamble + table)
    assert len(read_source(skip=line_count).rows) == 1


def test_sparse_rows_are_not_titles(read_source):
    with pytest.raises(NodeError, match="`skip: "):
        read_source("id,amount,\n1,5,\nTotal,unknown,see note\n2,6,\n3,7,\n")
    with pytest.raises(NodeError, match="`skip: "):
        read_source("Ann,5,\nBo,unknown,x\nCy,6,y\nDi,7,z\n")
    assert len(read_source("Ann,,\n\nBo,x,y\n", header=False).rows) == 2


@pytest.mark.parametrize(
    "number", ["1.000000000000000001", "0.12345678901234567890123", "123456789.12345678901"]
)
def test_long_fractions_are_exact(read_source, number):
    assert read_source(f"k,v\na,1.5\nb,{number}\n").rows == [("a", 1.5), ("b", Decimal(number))]


def test_a_double_printed_with_surplus_digits_stays_a_double(read_source):
    result = read_source(f"k,v\na,{0.1:.18e}\nb,{1e-40:.17g}\n")
    assert (result.types["v"], result.rows) == ("DOUBLE", [("a", 0.1), ("b", 1e-40)])


@pytest.mark.parametrize(
    ("text", "params", "expected"),
    [
        (f"k,v\na,0.{'123456789' * 5}\n", {"types": {"v": "double"}}, 0.12345678912345678),
        ("k,v\na,12/31/68\n", {"date_format": "%m/%d/%y"}, date(2068, 12, 31)),
        ("k;v\na;980\nb;12.500\n", {"decimal_separator": ","}, 12500),
    ],
)
def test_an_ambiguous_value_names_its_param(read_source, text, params, expected):
    with pytest.raises(NodeError, match=next(iter(params))):
        read_source(text)
    assert read_source(**params).rows[-1][1] == expected


def test_any_row_can_disambiguate_a_decimal_point(read_source):
    assert read_source("k;v\n" + "a;1.234\n" * 300 + "b;0.5\n").rows[0] == ("a", 1.234)


@pytest.mark.parametrize("amount", ["$4.50", "2.25-", "12%"])
def test_amounts_with_symbols_stay_text_with_a_warning(read_source, amount):
    result = read_source(f"k,v\na,{amount}\n")
    assert result.rows == [("a", amount)]
    assert f"such as '{amount}'" in result.warnings
