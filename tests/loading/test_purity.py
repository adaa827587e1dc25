"""Only code that is known to be pure is reused."""

import duckdb
import pytest

from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.sql.purity import find_sql_impurity, find_text_impurity

LIBRARIES = "import numpy as np, pandas as pd, polars as pl, pyarrow as pa, duckdb"


def get_impurity(project, preamble, body, arguments=""):
    project.add_sql_node("rows", "SELECT 1 AS n")
    project.write_file(
        "seeknal/node.py",
        f"{LIBRARIES}\nfrom seeknal.pipeline import transform\n{preamble}\n"
        f"@transform({arguments})\ndef node(ctx):\n"
        f"    df = ctx.ref('transform.rows')\n    {body}\n",
    )
    return load_project(project.root).graph.nodes["transform.node"].task.script.impurity


@pytest.mark.parametrize(
    ("preamble", "body"),
    [
        ("import scipy.io", "scipy.io.mmread(ctx.params['path'])"),
        ("from scipy.io import mmread as read_matrix", "read_matrix(df)"),
        ("import scipy", "library = scipy; reader = library.io.mmread; reader(df)"),
        ("from scipy import stats", "stats.bootstrap(df, np.mean)"),
        ("from scipy.optimize import differential_evolution", "differential_evolution(len, df)"),
        ("import pyarrow.orc", "pyarrow.orc.ORCDataset(df)"),
        ("import geopandas", "geopandas.list_layers(df)"),
        ("import geopandas", "geopandas.tools.geocode(df)"),
        ("import logging.config", "logging.config.dictConfig(df)"),
        ("import logging", "logging.makeLogRecord({}).created"),
        ("import operator", "operator.methodcaller(df.method)(pd.Timestamp)"),
        ("", "np.lib.npyio.DataSource().exists(df)"),
        ("", "df.to_numpy().tofile(ctx.params['path'])"),
        ("", "df.method_of_a_newer_release()"),
        ("", "pl.col('n').rank(method='random')"),
        ("", "ctx.duckdb.table_function(df.name)"),
        ("", "ctx.duckdb.sql('SELECT txid_current()')"),
        ("", "ctx.duckdb.sql('FROM sqlite_query(a, b)')"),
        ("", "query = df['sql'].iloc[0]; ctx.duckdb.sql(query)"),
        ("", "[duckdb.query(str(row.sql)) for row in df.itertuples()]"),
        ("", "input()"),
        ("", "hash('salted per process')"),
        ("", "vars(df)"),
        ("from time import time as f\ndef other():\n    from math import floor as f", "f()"),
        ("import helpers", "helpers.Loader().fetch()"),
        ("from helpers import sio", "sio.mmread(df)"),
        ("from seeknal.pipeline import get_registered_nodes", "get_registered_nodes()"),
    ],
)
def test_python_that_is_not_known_to_be_pure_is_impure(project, preamble, body):
    project.write_file(
        "helpers.py",
        "import scipy.io as sio\n"
        "class Loader:\n    def fetch(self):\n        return sio.mmread('a')",
    )
    assert get_impurity(project, preamble, body)


@pytest.mark.parametrize(
    ("preamble", "arguments", "expected"),
    [
        ("from os import environ", "region=environ['REGION']", "the environment"),
        ("from os import environ as variables", "params={'all': {**variables}}", "the environment"),
        ("from sys import argv", "first=argv[0]", "the environment"),
        ("", "since=pd.Timestamp('now')", "the clock"),
        ("", "here=__file__", "dynamically loaded code"),
        ("from datetime import date", "since=date(2025, 1, 1), description='from now()'", None),
    ],
)
def test_decorator_arguments_affect_purity(project, preamble, arguments, expected):
    assert get_impurity(project, preamble, "return df", arguments) == expected


@pytest.mark.parametrize(
    ("preamble", "body"),
    [
        ("", "df.groupby('k', as_index=False).agg(n=('n', 'sum')).merge(df).sort_values('n')"),
        ("", "df[df.any_column.str.lower().isin(['a'])].assign(d=pd.to_datetime(df.d).dt.date)"),
        ("", "df.pivot_table(index='a').rolling(7).mean().rank().fillna(0).to_dict('records')"),
        ("", "np.where(np.isnan(df.n), np.linalg.norm(df.n), np.interp(1, [1], [2])).tolist()"),
        ("", "df.lazy().with_columns(pl.when(pl.col.n > 1).then(1).over('k').cast(pl.Int8))"),
        ("import polars.selectors as cs", "df.select(cs.numeric().fill_null(0)).collect()"),
        ("import pyarrow.compute as pc", "pa.table({'n': pc.add(df.column('n'), 1)})"),
        ("", "ctx.duckdb.register('t', df); ctx.duckdb.execute('SELECT sum(n) FROM t').df()"),
        ("QUERY = 'FROM df LIMIT {}'", "q = QUERY.format(len(df)); q = q.strip(); duckdb.sql(q)"),
        ("", "ctx.duckdb.sql(f'SELECT {df.columns[0]} FROM df'); duckdb.sql(ctx.params['q'])"),
        ("from scipy import stats", "stats.norm.cdf(stats.zscore(df.n))"),
        ("import json, re, math", "json.dumps(json.loads(re.sub('a(b)', '', str(math.pi))))"),
        ("from decimal import Decimal", "Decimal('1.5').quantize(Decimal(1))"),
        ("import logging\nlog = logging.getLogger(__name__)", "log.info('Total (net) in row(s)')"),
        ("", "for id, input in enumerate(df): raise ValueError(id, input, df.to_string())"),
        ("class Rate:\n    def convert_amount(self): ...", "Rate().convert_amount()"),
        ("from helpers import RATES, scale", "scale(df, RATES.get('a'))"),
    ],
)
def test_ordinary_python_is_pure(project, preamble, body):
    project.write_file(
        "helpers.py", "RATES = {'a': 1}\ndef scale(df, rate):\n    return df.mul(rate)"
    )
    assert get_impurity(project, preamble, body) is None


def test_a_variable_in_a_decorator_argument_is_read_on_each_run(project, monkeypatch):
    get_impurity(
        project,
        "from os import environ",
        "return df.assign(n=ctx.params['region'])",
        "region=environ['REGION']",
    )
    for region in ("north", "south"):
        monkeypatch.setenv("REGION", region)
        project.run()
        assert project.read_rows("node") == [(region,)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT txid_current()",
        "SELECT main.current_query()",
        'SELECT n."stats"() FROM t',
        "FROM which_secret('a', 'b')",
        "FROM t, postgres_query(a, b)",
        "FROM t JOIN st_readosm(path) USING (id)",
        "FROM duckdb_settings",
        "CREATE MACRO m(a) AS TABLE FROM delta_list_files(a); FROM m(1)",
        "CREATE MACRO m() AS nextval('s'); SELECT m()",
        "PRAGMA platform",
    ],
)
def test_sql_that_is_not_known_to_be_pure_is_impure(sql):
    assert find_sql_impurity(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FILTER (WHERE a IN (1)), sum(b) OVER (PARTITION BY (c)) FROM t",
        "SELECT CAST(a AS DECIMAL(9, 2)), coalesce(b, 1), extract(year FROM c), d.lower() FROM t",
        "SELECT * EXCLUDE (a) REPLACE (1 AS b), COLUMNS('x'), try_cast(a AS VARCHAR(3)) FROM t",
        'FROM (VALUES (1, 2)) v(a, "b c"), range(3) AS r(i), t other(x), unnest([1]) u(n)',
        "WITH RECURSIVE a(n) AS (SELECT 1), b (m) AS MATERIALIZED (FROM a) FROM b",
        "CREATE TEMP MACRO twice(n) AS n * 2; SELECT twice(2)",
        "CREATE TEMP TABLE IF NOT EXISTS s.x (a INT); INSERT INTO s.x (a) VALUES (1); FROM s.x",
        "SELECT if(a, error('no'), ifnull(b, 1)), strftime(c, '%Y') FROM t GROUP BY ROLLUP (a)",
        "PIVOT t ON a IN ('x') USING sum(b) GROUP BY GROUPING SETS ((c))",
    ],
)
def test_ordinary_sql_is_pure(sql):
    assert find_sql_impurity(sql) is None
    assert find_text_impurity(sql) is None


def test_the_options_of_an_export_are_not_function_calls():
    assert find_sql_impurity("input_0 (a, b) TO NULL (PARTITION_BY (a), FORCE_QUOTE (b))") is None


def test_pure_sql_functions_match_the_catalog():
    catalog = duckdb.sql(
        """
        SELECT lower(function_name), list(DISTINCT coalesce(stability, function_type)),
            list(macro_definition) FILTER (WHERE macro_definition IS NOT NULL)
        FROM duckdb_functions()
        WHERE regexp_full_match(function_name, '[a-zA-Z]\\w*')
            AND function_name NOT LIKE '%collate_%'
        GROUP BY ALL
        """
    ).fetchall()
    pure = {name for name, *_ in catalog if find_sql_impurity(f"SELECT {name}(1)") is None}
    consistent = {name for name, kinds, _ in catalog if "CONSISTENT" in kinds}
    macros = {name: bodies for name, kinds, bodies in catalog if "macro" in kinds}

    assert consistent - pure == {"age", "json_serialize_plan", "reservoir_quantile", "version"}
    assert pure - consistent - macros.keys() == {
        *("error", "getvariable", "sleep_ms"),
        *("histogram_values", "json_each", "json_tree", "repeat_row", "summary", "unnest"),
    }
    assert [
        name for name in pure & macros.keys() if any(map(find_sql_impurity, macros[name]))
    ] == []
