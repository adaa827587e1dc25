"""The four workloads.

Money is in whole cents, so no result depends on the order of a sum and sides compare exactly.
"""

from collections.abc import Callable

from benchmarks.pipeline import Node, Pandas, Pipeline, Source, Sql

_ENRICH = "SELECT o.*, c.region, c.tier FROM {paid} o JOIN {customers} c USING (customer_id)"
_TOTALS = "count(*) AS orders, sum(cents)::BIGINT AS cents"


def _build_orders_source(rows: int, customers: int) -> str:
    return f"""
        SELECT i AS id, (hash(i, 1) % {customers})::BIGINT AS customer_id,
               (hash(i, 2) % 365)::BIGINT AS day, (hash(i, 3) % 50000)::BIGINT AS cents,
               (1 + hash(i, 4) % 9)::BIGINT AS quantity,
               ['paid', 'paid', 'paid', 'open', 'refunded'][(1 + hash(i, 5) % 5)::INT] AS status
        FROM range({rows}) t(i)"""


def _build_customers_source(rows: int) -> str:
    return f"""
        SELECT i AS customer_id, 'region_' || i % 12 AS region, 1 + i % 3 AS tier
        FROM range({rows}) t(i)"""


def small(rows: int) -> Pipeline:
    customers = max(1, rows // 5)
    return Pipeline((
        Source("orders", _build_orders_source(rows, customers), "csv"),
        Source("customers", _build_customers_source(customers), "csv"),
        Sql("paid", "SELECT * FROM {orders} WHERE status = 'paid'"),
        Sql("enriched", _ENRICH),
        Sql("by_region", f"SELECT region, {_TOTALS} FROM {{enriched}} GROUP BY ALL"),
        Pandas("scored", ("enriched",), "enriched.assign(score=enriched.cents * enriched.tier)"),
        Pandas("shares", ("by_region",),
               "by_region.assign(share=by_region.cents / by_region.cents.sum())"),
        Sql("summary", "SELECT region, share, max(score) AS best"
                       " FROM {scored} JOIN {shares} USING (region) GROUP BY ALL"),
    ))  # fmt: skip


def build_branch(index: int, surcharge: int = 0) -> Sql:
    """A node of the wide workload's binary tree."""
    cents = f"cents + {index + surcharge} AS cents"
    parent = f"{{n{(index - 1) // 2}}}"
    return Sql(f"n{index}", f"SELECT * REPLACE ({cents}) FROM {parent} WHERE id % 1009 <> {index}")


def wide(rows: int, nodes: int = 200) -> Pipeline:
    return Pipeline(
        (Source("n0", _build_orders_source(rows, 1000)), *map(build_branch, range(1, nodes)))
    )


def python(rows: int) -> Pipeline:
    """Four chains, in each of which pandas and SQL alternate five times."""
    nodes: list[Node] = [Source("orders", _build_orders_source(rows, 1000))]
    for chain in range(4):
        last = "orders"
        for link in range(5):
            priced, kept = f"priced_{chain}_{link}", f"kept_{chain}_{link}"
            typical = f"{last}.groupby('customer_id').cents.transform('max') // {10 + chain}"
            nodes.append(Pandas(priced, (last,), f"{last}.assign(cents={last}.cents + {typical})"))
            nodes.append(Sql(kept, f"SELECT * FROM {{{priced}}} WHERE id % 101 <> {link}"))
            last = kept
    return Pipeline(tuple(nodes))


def heavy(rows: int) -> Pipeline:
    """One pandas node reads the whole join, and the other an aggregate."""
    customers = max(1, rows // 100)
    return Pipeline((
        Source("orders", _build_orders_source(rows, customers)),
        Source("customers", _build_customers_source(customers)),
        Sql("paid", "SELECT * FROM {orders} WHERE status = 'paid'"),
        Sql("enriched", _ENRICH),
        Sql("by_day", f"SELECT region, day, {_TOTALS} FROM {{enriched}} GROUP BY ALL"),
        Sql("by_customer", f"SELECT customer_id, {_TOTALS} FROM {{enriched}} GROUP BY ALL"),
        Pandas("baskets", ("enriched",),
               "enriched.assign(total=enriched.cents * enriched.quantity)"
               ".groupby(['region', 'tier'], as_index=False)"
               ".agg(total=('total', 'sum'), typical=('total', 'median'))"),
        Pandas("ranked", ("by_customer",),
               "by_customer.assign(standing=by_customer.cents.rank(pct=True))"),
    ))  # fmt: skip


_WORKLOADS: dict[str, tuple[Callable[[int], Pipeline], int]] = {
    "small": (small, 100),
    "wide": (wide, 10_000),
    "python": (python, 100_000),
    "heavy": (heavy, 10_000_000),
}
NAMES = tuple(_WORKLOADS)


def build_workload(name: str, scale: float) -> Pipeline:
    describe, rows = _WORKLOADS[name]
    return describe(max(20, round(rows * scale)))
