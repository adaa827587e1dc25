"""The template for each kind of draft, which follows its kind, name and description.

`$ref` is the input, and `$key`, `$time` and `$number` are three of its columns.
"""

INPUTS = "inputs:\n  - ref: $ref\n"

_AGGREGATION_KEYS = "source: $ref\nid_col: $key\nfeature_date_col: $time\n"

YAML_BODIES = {
    "source": """\
source: $source  # csv, parquet, json, jsonl, excel, postgresql, mysql, sqlite, iceberg, ...
table: $table
""",
    "transform": """\
${inputs}transform: |
  $query
""",
    "template": "template: $name  # in templates/\n${inputs}params:\n  most_rows: 100\n",
    "code": "code: $code\n${inputs}options:\n  most_rows: 100\n",
    "script": """\
language: javascript  # or sql, python
${inputs}script: |
  for (const row of rows) emit(row)
""",
    "feature_group": """\
entity:
  name: $entity
  join_keys: [$key]
materialization:
  event_time_col: $time
${inputs}transform: |
  SELECT $sql_key, $sql_time, count(*) AS events
  FROM input_0
  GROUP BY ALL
""",
    "rule": """\
${inputs}rule:
  - type: "null"  # or uniqueness, range, freshness, sql_assertion, profile_check
    columns: [$key]
params:
  severity: error  # or warn
""",
    "profile": "${inputs}profile:\n  params:\n    max_top_values: 5\n",
    "exposure": """\
type: file  # or api, notification, database
${inputs}params:
  path: $export
  format: csv  # or parquet, json, jsonl
""",
    "aggregation": _AGGREGATION_KEYS
    + """\
application_date_col: $time
${inputs}features:
  - name: $number
    basic: [count, max]
""",
    "second_order_aggregation": _AGGREGATION_KEYS
    + """\
${inputs}features:
  overall:
    source_feature: $number
    basic: [count, max]
""",
    "semantic_model": """\
model: $ref
dimensions:
  - {name: $time, type: time}
measures:
  - {name: total, expr: $number, agg: sum}
""",
    "metric": "type: simple  # or ratio, cumulative, derived\nmeasure: total\n",
    "model": "# Seeknal's models load, and fail when run. Train in a Python transform.\n$inputs",
    "common_source": "ref: $ref\nparams:\n  date_column: $time\n",
    "common_rule": "value: $condition\n",
    "common_transformation": "sql: $expression\n",
}
PYTHON_SCRIPT = "language: python\n${inputs}script: |\n  for row in rows:\n      ctx.emit(row)\n"

KINDS_WITHOUT_INPUT = (
    "source",
    "transform",
    "metric",
    "model",
    "common_rule",
    "common_transformation",
)
KINDS_WITH_COLUMN_NAMES = (
    "feature_group",
    "rule",
    "aggregation",
    "second_order_aggregation",
    "semantic_model",
)

DECORATOR_PARTS = {
    "source": ("    source=$py_source,\n    table=$py_table,\n", '"""A source only declares."""'),
    "transform": ("", "rows = $frame\n    return rows"),
    "feature_group": (
        "    entity=$py_entity,\n",
        "rows = $frame\n"
        "    events = rows.groupby([$py_key, $py_time], as_index=False).size()\n"
        '    return events.rename(columns={$py_time: "event_time", $py_key: $py_entity_key})',
    ),
    "second_order_aggregation": (
        "    id_col=$py_key,\n    feature_date_col=$py_time,\n"
        '    features={"overall": {"source_feature": $py_number, "basic": ["count", "max"]}},\n',
        "return $frame",
    ),
}
"""The decorator's keyword arguments and the function body, by kind."""

DECORATED_FILE = """\
$header
from seeknal.pipeline import $kind


@$kind(
    name=$py_name,
$keywords)
def $function(ctx):
    $body
"""

CODE_FILE = """\
$header

def run(input, options=None, contexts=None):
    return {"output": input.head(int(options["most_rows"]))}
"""

TEMPLATE_FILE = """\
-- @input source
-- @param most_rows: number = 100

-- @output rows
SELECT * FROM {{ source }} LIMIT {{ most_rows }};
"""
