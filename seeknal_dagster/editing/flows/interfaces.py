"""Reads the inputs, outputs and parameters of every template and component."""

from contextlib import suppress
from typing import Any

from seeknal_dagster.common.errors import ProjectError
from seeknal_dagster.editing.flows.transaction import get_component_file
from seeknal_dagster.formats.duckpad.library import FlowLibrary
from seeknal_dagster.formats.files import ProjectFiles


def read_interfaces(files: ProjectFiles) -> dict[str, dict[str, dict[str, Any]]]:
    """Return the interfaces by file, then by `input`, `output` or `parameter`, then by name.

    Invalid files are skipped.
    """
    library = FlowLibrary(files)
    interfaces: dict[str, dict[str, dict[str, Any]]] = {}
    for template_id in library.template_ids:
        with suppress(ProjectError):
            template = library.load_template(template_id)
            interfaces[template.file] = {
                "input": dict.fromkeys(template.inputs),
                "output": dict.fromkeys(template.outputs),
                "parameter": {
                    name: {"type": parameter.full_type, "default": parameter.default}
                    for name, parameter in template.parameters.items()
                },
            }
    for component in library.component_ids:
        with suppress(ProjectError):
            flow = library.load_component(component).flow
            interfaces[get_component_file(component)] = {
                "input": {
                    name: f"{target.node}:{target.port}" for name, target in flow.inputs.items()
                },
                "output": {
                    name: f"{target.node}:{target.port}" for name, target in flow.outputs.items()
                },
                "parameter": {
                    name: {
                        "type": exposed.type,
                        "default": exposed.default,
                        "targets": [f"{target.node}.{target.param}" for target in exposed.targets],
                    }
                    for name, exposed in flow.parameters.items()
                },
            }
    return interfaces
