"""Writes templates, flows and components for tests."""

import json

NUMBERS = """
    -- @output result
    FROM (VALUES (1, 'a'), (2, 'b'), (3, 'a'), (4, 'b')) AS numbers(n, letter);
"""
KEEP = """
    -- @label Keep
    -- @input rows
    -- @param least: number = 1
    -- @output result
    SELECT * FROM {{ rows }} WHERE n >= {{ least }};
"""


def write_templates(project, **texts):
    for name, text in texts.items():
        project.write_file(f"templates/{name}.sql", text)


def build_edges(*links):
    """Each link is `source:port target:port`."""
    keys = ("source", "sourceHandle", "target", "targetHandle")
    return [
        {"id": f"e{index}", **dict(zip(keys, link.replace(" ", ":").split(":"), strict=True))}
        for index, link in enumerate(links)
    ]


def write_json(project, file, data):
    return project.write_file(file, json.dumps(data, indent=2))


def write_flow(project, nodes, *links, **keys):
    write_json(project, "flow.json", {"nodes": nodes, "edges": build_edges(*links), **keys})


def write_component(project, component_id, nodes, *links, **keys):
    write_json(
        project,
        f"components/{component_id}.json",
        {"nodes": nodes, "edges": build_edges(*links), **keys},
    )


def build_node(node_id, template, **params):
    return {"id": node_id, "template": template, "params": params}


def build_instance(node_id, write_component, **params):
    return {"id": node_id, "component": write_component, "params": params}


def build_port(text):
    return dict(zip(("node", "port"), text.split(":"), strict=True))


def build_exposed_parameter(target, **keys):
    return {"targets": [dict(zip(("node", "param"), target.split(":"), strict=True))], **keys}


def write_template_node(project, name, text, inputs=(), **keys):
    """A YAML transform with a template of its own."""
    write_templates(project, **{name: text})
    project.add_node("transform", name, inputs, template=name, **keys)


def write_profile(project, file="profiles.yml", **connections):
    write_json(project, file, {"connections": connections})


def get_validation_errors(project):
    return project.invoke_cli("validate", code=2).err
