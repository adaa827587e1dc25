"""JSON Schemas of the YAML files, generated from their config models."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from seeknal_dagster.formats.config.models import ConfigModel

SCHEMA_DIRECTORY = ".schemas"
SCHEMA_NAMES = ("node", "project", "profiles", "common")

Schema = dict[str, Any]


def build_schema_header(name: str, root: Path, directory: Path) -> str:
    """Return the comment that links a YAML file in `directory` to the schema `name`.

    The result is empty if the project in `root` has not saved that schema.
    """
    path = root / SCHEMA_DIRECTORY / f"{name}.json"
    return format_schema_comment(os.path.relpath(path, directory)) if path.exists() else ""


def format_schema_comment(path: str) -> str:
    """Return the comment line that points a YAML language server to the schema at `path`."""
    return f"# yaml-language-server: $schema={path}\n"


def build_schema_files(root: Path) -> dict[Path, str]:
    """Return the text of every schema, by its path in the project `root`."""
    return {
        root / SCHEMA_DIRECTORY / f"{name}.json": build_schema_text(name) for name in SCHEMA_NAMES
    }


def build_schema_text(name: str) -> str:
    """Return the JSON text of the schema `name`, which is one of `SCHEMA_NAMES`."""
    from seeknal_dagster.formats import settings

    definitions: Schema = {}

    def generate_schema(annotation: Any) -> Schema:
        schema = TypeAdapter(annotation).json_schema(schema_generator=_SchemaGenerator)
        definitions.update(schema.pop("$defs", {}))
        return schema

    if name == "node":
        schema = _build_node_schema(generate_schema)
    elif name == "project":
        schema = _build_project_schema(generate_schema)
    else:
        schema = generate_schema(
            settings.ProfilesFileConfig if name == "profiles" else settings.CommonConfig
        )
    dialect = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return json.dumps({**dialect, **schema, "$defs": definitions}, indent=1) + "\n"


class _SchemaGenerator(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        json_schema, config_class = super().model_schema(schema), schema["cls"]
        json_schema.pop("description", None)  # class docstrings are not user documentation
        if issubclass(config_class, ConfigModel):
            json_schema["additionalProperties"] = not config_class.forbids_extra_keys
            properties = json_schema["properties"]
            for key in properties.keys() - set(json_schema.get("required", ())):
                properties[key] = _make_nullable(properties[key])
            json_schema["properties"] = {key: {} for key in config_class.ignored_keys} | properties
        return json_schema

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _make_nullable(schema: Schema) -> Schema:
    """Allow null in `schema`, because a key with no value is treated as absent."""
    annotations = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    choices = schema.get("anyOf", [schema])
    return annotations | {
        "anyOf": [*(c for c in choices if c != {"type": "null"}), {"type": "null"}]
    }


def _add_properties(schema: Schema, **keys: Schema) -> Schema:
    """Add to `schema` the keys that its config class delegates to other modules."""
    schema["properties"] |= {key: _make_nullable(dict(value)) for key, value in keys.items()}
    return schema


def _build_project_schema(generate_schema: Callable[[Any], Schema]) -> Schema:
    from seeknal_dagster.formats import project_automation, settings

    return _add_properties(
        generate_schema(settings.ProjectConfig),
        schedules=generate_schema(dict[str, project_automation.ScheduleConfig]),
        sensors=generate_schema(dict[str, project_automation.SensorConfig]),
        on_failure=generate_schema(project_automation.FailureHookConfig | str),
    )


def _build_node_schema(generate_schema: Callable[[Any], Schema]) -> Schema:
    from seeknal_dagster.formats.config import automation, data_tests
    from seeknal_dagster.formats.config.target_config import TargetConfig
    from seeknal_dagster.formats.duckpad.yaml_config import TemplateConfig
    from seeknal_dagster.formats.kinds.exposure import DeliveryConfig
    from seeknal_dagster.formats.kinds.source import FILE_TYPES
    from seeknal_dagster.formats.kinds.transform import TransformConfig
    from seeknal_dagster.formats.registry import NODE_KINDS
    from seeknal_dagster.graph.file_options import FileOptions

    shared_properties = {
        "tests": generate_schema(list[data_tests.DataTestConfig]),
        "materialization": generate_schema(TargetConfig | list[TargetConfig]),
        "materializations": generate_schema(list[TargetConfig] | TargetConfig),
        "automation": generate_schema(Literal["eager"] | automation.CronConfig),
        "freshness": generate_schema(automation.FreshnessConfig | str | float),
    }

    def build_conditional(key: str, values: list[str], then: Schema) -> Schema:
        return {"if": {"properties": {key: {"enum": values}}, "required": [key]}, "then": then}

    def build_kind_schema(kind: str) -> Schema:
        if kind == "transform":
            template, sql = (
                _add_properties(generate_schema(config_class), **shared_properties)
                for config_class in (TemplateConfig, TransformConfig)
            )
            return {"if": {"required": ["template"]}, "then": template, "else": sql}
        schema = _add_properties(
            generate_schema(NODE_KINDS[kind].load_config_class()),
            **({} if kind == "model" else shared_properties),
        )
        if kind == "source":
            params = {"properties": {"params": _make_nullable(generate_schema(FileOptions))}}
            return schema | build_conditional("source", list(FILE_TYPES), params)
        if kind == "exposure":
            return _add_properties(schema, params=generate_schema(DeliveryConfig))
        return schema

    return {
        "type": "object",
        "required": ["kind", "name"],
        "properties": {"kind": {"enum": list(NODE_KINDS)}},
        "allOf": [
            build_conditional("kind", [kind], build_kind_schema(kind)) for kind in NODE_KINDS
        ],
    }
