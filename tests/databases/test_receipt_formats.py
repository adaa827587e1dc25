"""Receipts in external tables keep the format in which existing tables store them."""

from types import SimpleNamespace

from seeknal_dagster.connectors.base.append_history import BatchReceipt
from seeknal_dagster.connectors.base.export_receipts import ExportReceipt


def test_an_export_receipt_keeps_its_field_order():
    receipt = ExportReceipt(
        writer_id="a" * 12,
        sequence=1,
        rows_hash="b" * 16,
        values_hash="c" * 8,
        origin_hash="d" * 8,
        row_count=2,
    )
    stored = "aaaaaaaaaaaa-1-bbbbbbbbbbbbbbbb-cccccccc-dddddddd-2"
    assert receipt.serialize() == stored
    assert ExportReceipt.parse(stored) == receipt


def test_an_iceberg_receipt_keeps_its_keys():
    from seeknal_dagster.connectors.iceberg.appends import IcebergAppendHistory

    receipt = BatchReceipt(
        attempt_id="a",
        batch_id="b",
        data_version="c",
        row_count=1,
        code_version="d",
        retry_key="e",
        pure_inputs="f",
        declared_values={"g": "h"},
        runtime_values={"i": "j"},
    )
    properties = {
        "seeknal-dagster.receipts.writer": '[{"attempt":"a","batch_id":"b","content":"c",'
        '"row_count":1,"code":"d","retry_key":"e","pure_inputs":"f","declared_values":{"g":"h"},'
        '"runtime_values":{"i":"j"}}]'
    }
    table = SimpleNamespace(properties=properties, metadata=None, current_snapshot=lambda: None)
    history = IcebergAppendHistory(table, "writer", None, None)
    assert history.format_table_properties([receipt]) == properties
    assert history.receipts == [receipt]
