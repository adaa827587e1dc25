"""Parses the launchpad's YAML in `dev`, so that numbers keep the digits that were typed."""

import re
from typing import Any

import yaml

from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.execution.launchpad import DECIMAL_KEY, DECIMAL_PATTERN

# YAML 1.1 reads 010 as 8, and 12:30 as 750. In a project's files both are text.
_OCTAL_OR_SEXAGESIMAL = re.compile(r"[-+]?0[0-9_]+(\.[0-9]*)?|.*:.*")


class _ExactLoader(dagster_internals.DagsterYamlLoader):
    def construct_integer(self, node: yaml.ScalarNode) -> object:
        if _OCTAL_OR_SEXAGESIMAL.fullmatch(node.value):
            return node.value
        return self.construct_yaml_int(node)

    def construct_decimal(self, node: yaml.ScalarNode) -> object:
        if _OCTAL_OR_SEXAGESIMAL.fullmatch(node.value):
            return node.value
        number = self.construct_yaml_float(node)
        if DECIMAL_PATTERN.fullmatch(node.value) and repr(number) != node.value:
            return {DECIMAL_KEY: node.value}
        return number


_ExactLoader.add_constructor("tag:yaml.org,2002:int", _ExactLoader.construct_integer)
_ExactLoader.add_constructor("tag:yaml.org,2002:float", _ExactLoader.construct_decimal)


def parse_run_config(text: str) -> Any:
    """Parse `text`, encoding a number as a `$decimal` mapping if a float would change it."""
    return yaml.load(text, Loader=_ExactLoader)
