"""`kind: exposure`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import DiagnosticCode, ProjectError
from seeknal_dagster.formats.config.field_types import CaseInsensitive, Duration, Text, TextList
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.config.target_config import reject_misspelled_mode_key
from seeknal_dagster.formats.config.validation import read_config
from seeknal_dagster.formats.links.exposures import INCREMENTAL_MODES
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document, get_ignoring_case
from seeknal_dagster.graph.nodes import Node, Port
from seeknal_dagster.graph.tasks import (
    DeclarationTask,
    Delivery,
    ExposureTask,
    Task,
    UnsupportedTask,
)

_EXAMPLES = {"path": "exports/orders.csv", "table": "public.orders", "url": '"${WEBHOOK_URL}"'}


class DeliveryConfig(ConfigModel):
    """The `params` of an exposure. Other keys are kept for placeholders and database settings."""

    forbids_extra_keys: ClassVar[bool] = False
    ignored_keys: ClassVar[tuple[str, ...]] = ("port", "host")

    path: Text | None = Field(None, description="For a file: a path or an s3:// URL")
    format: Annotated[Literal["csv", "parquet", "json", "jsonl"], CaseInsensitive] | None = None
    delimiter: str | None = Field(None, min_length=1, max_length=4)
    escape_formulas: bool = Field(True, description="Keep spreadsheets from running CSV text")
    connection: Text | None = None
    url: Text | None = None
    headers: dict[str, Text] = {}
    auth: Annotated[list[Text], Field(min_length=2, max_length=2)] | None = Field(
        None, description="[user, password]"
    )
    timeout: Duration = 30
    batch_size: int | None = Field(None, ge=1, description="The number of rows per POST request")
    channel: Annotated[Literal["webhook", "slack", "email"], CaseInsensitive] = "webhook"
    payload: dict[str, Any] = {}
    message: Text | None = None
    table: Text | None = None
    mode: Annotated[
        Literal["replace", "overwrite", "full", "append", "upsert"], CaseInsensitive
    ] = "replace"
    keys: TextList = []
    cascade: bool = Field(False, description="Whether views on a table may be dropped with it")


class ExposureConfig(NodeConfig):
    """The keys of an exposure."""

    type: Annotated[str, CaseInsensitive] = Field(description="file, api, notification or database")
    url: Text | None = None
    mode: Any = Field(None, description="A database's mode goes under `params`")

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return a node that delivers its first input and waits for the others."""
        config = DeliveryConfig.model_validate({})
        if self.type == "database":
            self._validate_database_mode(document)
        if self.params and self.type in ("file", "api", "notification", "database"):
            config = read_config(DeliveryConfig, document, load_context.diagnostics, "params")
            self.params = config.model_dump(exclude_unset=True)
        # Seeknal takes the data from `depends_on` if both keys are set.
        edges = (
            self.model_copy(update={"inputs": []}).get_edges(document) if self.depends_on else ()
        )
        edges = tuple(dict.fromkeys([*edges, *self.get_edges(document)]))
        task = self._build_task(config, document, has_input=bool(edges))
        overrides = {"inputs": edges[:1], "waits_for": edges[1:], "param_types": {}}
        return self.assemble_node(
            document, load_context, task, ports=(Port(has_table=False),), **overrides
        )

    def _validate_database_mode(self, document: Document) -> None:
        """Reject a misplaced or missing mode, because the default replaces all rows."""
        if self.mode is not None:
            message = "An exposure stores no table, so `mode` has no effect here."
            raise ProjectError.at_position(
                document.get_position("mode"),
                message,
                "Move it under `params:`.",
                code=DiagnosticCode.CONFLICTING_SETTINGS,
            )
        reject_misspelled_mode_key(document, "params")
        has_keys = (
            self.keys
            or get_ignoring_case(self.params, "keys")
            or get_ignoring_case(self.params, "unique_keys")
        )
        if has_keys and not get_ignoring_case(self.params, "mode"):
            message = "Keys are set without `mode`, so all of the table's rows would be replaced."
            hint = "Add `mode: upsert` and `keys` under `params:`, or `mode: replace`."
            raise ProjectError.at_position(
                document.get_position("params"), message, hint, code=DiagnosticCode.MISSING_KEY
            )

    def _build_task(self, config: DeliveryConfig, document: Document, has_input: bool) -> Task:
        delivery: Delivery
        match self.type, config.channel:
            case "file", _:
                delivery, key = "file", "path"
            case "api", _:
                delivery, key = "api", "url"
            case "database", _:
                delivery, key = "database", "table"
            case "notification", "webhook" | "slack" as channel:
                delivery, key = channel, "url"
            case "report", _:
                return DeclarationTask()
            case _:
                subject = "Email" if self.type == "notification" else f"The type '{self.type}'"
                return UnsupportedTask(
                    reason=f"{subject} is not supported for an exposure. Use file, api, database "
                    "or a notification by webhook or slack, or deliver the table in a Python "
                    "transform."
                )
        destination = getattr(config, key) or (self.url if key != "table" else None)
        if not destination and not (key == "url" and config.connection):
            hint = f"Add `{key}: {_EXAMPLES[key]}` under `params:`."
            raise ProjectError.at_position(
                document.get_position("params"),
                f"`params.{key}` is missing.",
                hint,
                code=DiagnosticCode.MISSING_KEY,
            )
        self.params |= {key: destination} if destination else {}
        if key == "url" and destination and "$" not in destination:
            secrets.register_secret(destination, "webhook")
        if not has_input and self.type != "notification":
            hint = "Add `inputs: [{ref: transform.orders}]`."
            raise ProjectError.at_position(
                document.get_position(),
                "The exposure has no table to deliver.",
                hint,
                code=DiagnosticCode.MISSING_INPUT,
            )
        is_overwrite = delivery == "file" or (
            key == "table" and config.mode not in INCREMENTAL_MODES
        )
        has_window = key == "table" and self.partitions and self.partitions.column
        if self.partitions and is_overwrite and not has_window and "{{" not in str(destination):
            message = f"Every partition would overwrite {destination}."
            alternative = ", or set `partitions.column`" if key == "table" else ""
            hint = f"Add {{{{ partition }}}} to `params.{key}`{alternative}."
            raise ProjectError.at_position(
                document.get_position("params", key),
                message,
                hint,
                code=DiagnosticCode.CONFLICTING_DESTINATION,
            )
        if config.mode == "upsert" and not (config.keys or self.keys):
            message, hint = "`mode: upsert` needs keys.", "Add `keys: [column]` under `params:`."
            raise ProjectError.at_position(
                document.get_position("params", "mode"),
                message,
                hint,
                code=DiagnosticCode.MISSING_KEY,
            )
        return ExposureTask(delivery=delivery)
