import bz2
import csv
import gzip
import io
from datetime import date

import duckdb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from seeknal_dagster.common.errors import NodeError

CANONICAL = 'id,name,amount,day\n1,"Doe, Zoë",1234.5,2026-01-15\n2,Bo,-2.25,2026-02-03\n'
ROWS = [(1, "Doe, Zoë", 1234.5, date(2026, 1, 15)), (2, "Bo", -2.25, date(2026, 2, 3))]
TYPES = {"id": "BIGINT", "name": "VARCHAR", "amount": "DOUBLE", "day": "DATE"}
NORDIC = "id;name;amount;day\n1;Doe, Zoë;1.234,5;15.01.2026\n2;Bo;-2,25;03.02.2026\n"
EQUIVALENT_FILES = {
    "byte-order mark": "\ufeff" + CANONICAL,
    "crlf": CANONICAL.replace("\n", "\r\n"),
    "cr": CANONICAL.replace("\n", "\r"),
    "mixed line ends": CANONICAL.replace("\n", "\r\n", 1),
    "semicolons, decimal commas and day-first dates": NORDIC,
    "tabs": NORDIC.replace(";", "\t"),
    "excel's hint": "sep=;\n" + NORDIC,
    "thousands": CANONICAL.replace("1234.5", '"1,234.5"'),
    "month first": CANONICAL.replace("2026-01-15", "1/15/2026").replace("2026-02-03", "2/3/2026"),
    "title": '"Sales" by day\n\n' + CANONICAL,
    "padded title": "Sales,,,\nExported,2026-03-01,,\n,,,\n" + CANONICAL,
    "blank rows": CANONICAL.replace("\n2,", "\n\n,,,\n  \n,\n2,") + "\n\n",
    "trailing delimiter": CANONICAL.replace("\n", ",\n"),
    "spaces": CANONICAL.replace(",", ", ").replace(",  ", ", "),
}


@pytest.mark.parametrize("text", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_every_dialect_reads_as_the_canonical_file(read_source, text):
    result = read_source(text)
    assert (result.types, result.rows) == (TYPES, ROWS)


def test_compressed_and_encoded_files(read_source):
    assert read_source(gzip.compress(CANONICAL.encode()), "data/a.csv.gz").rows == ROWS
    assert read_source(bz2.compress(NORDIC.encode()), "data/A.CSV.BZ2").rows == ROWS
    assert read_source(CANONICAL.encode("utf-16"), encoding="utf-16").rows == ROWS
    with pytest.raises(NodeError, match="cannot be decompressed"):
        read_source(gzip.compress(CANONICAL.encode())[:-12], "data/a.csv.gz")


@pytest.mark.parametrize(
    ("content", "message", "params", "value"),
    [
        ("k,v\na,03/04/2026\n", "%d/%m.*%m/%d", {"date_format": "%d/%m/%Y"}, date(2026, 4, 3)),
        ("k;v\na;1,234\n", "1,234.*decimal_separator", {"decimal_separator": ","}, 1.234),
        ("k;v\na;1,234\n", "1,234.*decimal_separator", {"decimal_separator": "."}, 1234),
        ("k;v\n1,5;1.234\n", "1.234.*decimal_separator", {"decimal_separator": ","}, 1234),
        ("k,v\na,5 €\n".encode("cp1252"), "encoding: cp1252", {"encoding": "cp1252"}, "5 €"),
        ("k,v\na,1\nb\n", "Line 3 .*null_padding", {"null_padding": True}, None),
        ("k,v\n# note\na,1\n", "Line 2 .*comment", {"comment": "#"}, 1),
        ('k,v\na,"5 in\n', "Line 2 .*quote: none", {"quote": "none"}, '"5 in'),
        ('k,"v\na,b\n', "Line 1 .*quote: none", {"quote": "none"}, "b"),
        ("Staff\nk,v\na,b\n", "Line 1 .*skip: 1", {"skip": 1}, "b"),
        ("v\nDoe, J\nLi, K\n", "Line 1 .*delimiter", {"delimiter": ";"}, "Li, K"),
    ],
)  # fmt: skip
def test_an_ambiguous_file_names_the_option_to_set(read_source, content, message, params, value):
    with pytest.raises(NodeError, match=message):
        read_source(content)
    assert read_source(content, **params).rows[-1][-1] == value


def test_no_row_is_skipped_as_a_preamble_or_a_comment(read_source):
    assert read_source("k,v\n#1,2\n3,4\n").rows == [("#1", 2), ("3", 4)]
    assert read_source('"k\nk",v\r\n1,2\r\n').rows == [(1, 2)]
    with pytest.raises(NodeError, match=r"Line 3 .* more values"):
        read_source("k,v\n1,2\n3,4,5\n6,7,8\n9,1,2\n")


def test_text_that_only_resembles_numbers_stays_text(read_source):
    row = ("0870", "+4712", "192.168.100.200", "555 123 456", "0x1F", "1.2.26")
    assert read_source(f"a,b,c,d,e,f\n{','.join(row)}\n").rows == [row]


def test_codes_are_not_booleans_or_infinity(read_source):
    row = ("F", "NO", "12E345", "1e-999", "2026-07-01 10:00:00 BST")
    assert read_source(f"a,b,c,d,e\n{','.join(row)}\n").rows == [row]
    assert read_source("a\n" + "F\n" * 300 + "T\n").rows[-2:] == [(False,), (True,)]


def test_a_row_of_null_values_is_a_row(read_source):
    assert read_source("n\n1\nn/a\n3\n", null_values="n/a").rows == [(1,), (None,), (3,)]


@pytest.mark.parametrize("last", ['2,"5 in\n3,c\n', '"2\n', '2,"a""', '2,"'])
def test_an_unterminated_quote_never_drops_rows(read_source, project, last):
    for number in range(300):  # with more files than threads, DuckDB itself does not notice
        project.write_file(f"data/{number}.csv", 'k,v\n1,"a,"\n')
    project.write_file("data/7.csv", f"k,v\n1,a\n{last}")
    with pytest.raises(NodeError, match=r"Line 3 of data/7\.csv has a quote"):
        read_source(table="data")
    with pytest.raises(NodeError, match=r"Line 3 of data/7\.csv has a quote"):
        read_source(table="data/7.csv", null_padding=True)


def test_heuristic_decisions_log_warnings(read_source):
    assert "skip: 2" in read_source(EQUIVALENT_FILES["title"]).warnings
    assert "header: true" in read_source("a,1\nb,2\n").warnings
    assert "'n/a' among its numbers" in read_source("k,v\na,1\nb,2\nc,n/a\n").warnings
    assert read_source("k,v\na,1\nc,n/a\n", null_values="n/a").rows == [("a", 1), ("c", None)]
    assert "read as 1969 to" in read_source("k,v\na,12/31/95\n").warnings
    assert not read_source(CANONICAL).warnings


def test_seeknal_param_names_are_accepted(read_source):
    result = read_source("x\n1|a\n2|b\n", delim="|", header=False, skip=1)
    assert (list(result.types), result.rows) == (["column0", "column1"], [(1, "a"), (2, "b")])
    with pytest.raises(NodeError, match=r"params\.skip` cannot be -1"):
        read_source(skip=-1)


def test_well_formed_files_get_the_types_of_duckdbs_reader(read_source, project):
    columns = [
        *(
            "1|-2",
            "1.5|2",
            "1e5|nan",
            "007|1",
            "true|FALSE",
            "yes|no",
            "y|n",
            "|",
            "10:00|11:00:30",
        ),
        *("12345678901234567890|1", "0.30000000000000004|1", "2026-01-01|2026-1-2", "20260101|1"),
        *("2026/01/01|2026/02/03", "2026-01-01 10:00:00|2026-01-01T10:00:00.5", "3 Jan 2026|x"),
        *("2026-01-01T10:00:00Z|2026-01-01 10:00:00+02:00", "1234567890123456789|1"),
    ]
    for values in columns:
        result = read_source(
            "k,v,v,\n" + "".join(f"a,{value},x,y\n" for value in values.split("|"))
        )
        with duckdb.connect() as session:
            session.execute("SET TimeZone = 'UTC'")
            expected = session.read_csv(str(project.root / "data/a.csv"))
            assert result.types == dict(
                zip(expected.columns, map(str, expected.types), strict=True)
            )
            assert repr(result.rows) == repr(expected.fetchall())


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(*[st.text('ab ,;"\n\\#é', max_size=6)] * 2), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_text_round_trips(read_source, pairs, delimiter, ending):
    rows = [(number, f"x{a}", f"{b}y") for number, (a, b) in enumerate(pairs)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending)
    writer.writerows([("id", "a", "b"), *rows])
    assert read_source(text.getvalue()).rows == rows


@pytest.mark.parametrize(
    ("ambiguous", "unambiguous", "value"),
    [("1.234", "1.234,5", 1234), ("03/04/2026", "25/04/2026", date(2026, 4, 3))],
)
def test_only_files_with_the_same_delimiter_disambiguate_a_file(
    project, read_source, ambiguous, unambiguous, value
):
    project.write_file("data/b.csv", f"k;v\nb;{unambiguous}\n")
    project.write_file("data/a.csv", f"k,v\na,{ambiguous}\n")
    with pytest.raises(NodeError, match=f"data/a.csv has values such as {ambiguous}"):
        read_source(table="data/*.csv")
    project.write_file("data/a.csv", f"k;v\na;{ambiguous}\n")
    assert read_source(table="data/*.csv").rows[0] == ("a", value)


def test_unambiguous_files_may_have_different_delimiters(project, read_source):
    project.write_file("data/a.csv", NORDIC)
    project.write_file("data/b.csv", NORDIC.replace(";", "\t"))
    project.write_file("data/c.csv", "id|amount\n3|7\n")
    assert read_source(table="data/*.csv").rows == [*ROWS, *ROWS, (3, None, 7, None)]
