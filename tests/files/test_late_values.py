from datetime import date, datetime
from decimal import Decimal

import pytest

from seeknal_dagster.common.errors import NodeError

EARLY = 30_000
CASES = [
    ("1", "1.5", 1.5),
    ("12345", "00123", "00123"),
    ("1", "D100", "D100"),
    ("plain", '"x,""y"""', 'x,"y"'),
    ("2026-01-01", "2026-01-02 10:30:00", datetime(2026, 1, 2, 10, 30)),
    ("2026-01-01", "2026-02-30", "2026-02-30"),
    ("03/04/2026", "04/13/2026", date(2026, 4, 13)),
    ("1", "12345678901234567890", 12345678901234567890),
    ("1.5", "9007199254740993", Decimal(9007199254740993)),
    ("", "7", 7),
    ("true", "2", "2"),
    ("1.5", "1_0.5", "1_0.5"),
    ("1.5", "01.5", "01.5"),
    ("100", "1e2", 100.0),
    ("2026-01-01 10:00:00", "2026-01-01 10:00:00 Nowhere", "2026-01-01 10:00:00 Nowhere"),
    ("2026-01-01 10:00:00", "2026-01-01 10:00:00 XYZ", "2026-01-01 10:00:00 XYZ"),
]


def test_a_late_value_widens_its_column(read_source):
    early, late, expected = zip(*CASES, strict=True)
    header = ",".join(f"c{number}" for number in range(len(CASES)))
    result = read_source("\n".join([header, *[",".join(early)] * EARLY, ",".join(late)]))
    assert len(result.rows) == EARLY + 1
    assert result.rows[-1] == expected
    assert result.rows[0][6] == date(2026, 3, 4)
    assert "'D100'" in result.warnings


@pytest.mark.parametrize(
    ("data_type", "early", "late"),
    [
        ("bigint", "1", "1.5"),
        ("tinyint", "1", "300"),
        ("decimal(9,2)", "1.25", "1.255"),
        ("date", "2026-01-01", "2026-01-01 10:00:00"),
        ("timestamp", "2026-01-01 10:00:00", "2026-01-01 10:00:00+02"),
    ],
)
def test_a_declared_type_never_changes_a_value(read_source, data_type, early, late):
    text = "k,v\n" + f"a,{early}\n" * EARLY
    assert read_source(text, types={"V": data_type}).types["v"] == data_type.upper()
    with pytest.raises(NodeError, match="cannot hold") as error:
        read_source(f"{text}a,{late}\n", types={"v": data_type})
    assert late in str(error.value)


def test_declared_types_accept_exact_values(read_source):
    types = {"a": "text", "b": "int", "c": "decimal(9,2)"}
    assert read_source("a;b;c\n1;007;1,50\n", types=types).rows == [("1", 7, Decimal("1.50"))]
    with pytest.raises(NodeError, match="cannot hold"):
        read_source("k,v\na,1.255\n", types={"v": "bigint"})
    with pytest.raises(NodeError, match="'d', which is not a column"):
        read_source(types={"d": "text"})


def test_a_late_error_names_its_line(read_source):
    text = b"Sales\n\nk,v\n" + b"a,1\n" * EARLY * 2
    with pytest.raises(NodeError, match=rf"Line {EARLY * 2 + 4} of data/a\.csv has more values"):
        read_source(text + b"a,1,2\n")
    with pytest.raises(NodeError, match=rf"Line {EARLY * 2 + 2} of data/a\.csv is not UTF-8"):
        read_source(text[7:] + b"\xe9,1\n")


def test_a_long_row_is_read(read_source):
    assert read_source(f"k,v\n1,a\n2,{'x' * 3_000_000}\n3,b\n").rows[1] == (2, "x" * 3_000_000)


def test_every_digit_reaches_a_python_node(project):
    project.add_csv_source("codes", "code,id\n0870,12345678901234567890\n")
    project.add_python_node("same", 'return ctx.ref("source.codes")')
    project.run()
    assert project.read_rows("transform.same") == [("0870", 12345678901234567890)]
