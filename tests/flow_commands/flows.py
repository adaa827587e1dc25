"""A small flow to edit, and the git commands that its tests need."""

import json
import subprocess

from tests.projects import ProjectBuilder

TEMPLATES = {
    "at_least": """
        -- @input rows
        -- @param minimum: number = 0
        -- @output kept
        SELECT * FROM {{ rows }} WHERE amount >= {{ minimum }} ORDER BY amount;
        """,
    "total": """
        -- @input rows
        -- @output sum
        SELECT sum(amount)::INTEGER AS amount FROM {{ rows }};
        """,
    "both": """
        -- @input first
        -- @input second
        -- @output all_rows
        SELECT amount FROM {{ first }} UNION ALL SELECT amount FROM {{ second }} ORDER BY 1;
        """,
    "tagged": """
        -- @input rows
        -- @param tag: text
        -- @output kept
        SELECT *, {{ tag }} AS tag FROM {{ rows }};
        """,
}


def create_edge(source, target):
    (node, output), (target_node, port) = source.split(":"), target.split(":")
    endpoints = {
        "source": node,
        "sourceHandle": output,
        "target": target_node,
        "targetHandle": port,
    }
    return {"id": f"to_{target_node}_{port}", **endpoints}


def add_templates(project):
    project.add_csv_source("orders", "id,amount\n1,5\n2,20\n3,100\n")
    for name, text in TEMPLATES.items():
        project.write_file(f"templates/{name}.sql", text)
    return project


def add_flow(project):
    """orders -> big -> summed"""
    nodes = [
        {"id": "orders", "ref": "source.orders"},
        {"id": "big", "template": "at_least", "label": "Big ones", "params": {"minimum": 10}},
        {"id": "summed", "template": "total"},
    ]
    edges = [create_edge("orders:result", "big:rows"), create_edge("big:kept", "summed:rows")]
    write_json(add_templates(project), "flow.json", {"nodes": nodes, "edges": edges})
    return project


def create_sibling_project(project, name):
    return ProjectBuilder(project.root.parent / name)


def read_json(project, name="flow.json"):
    return json.loads((project.root / name).read_text())


def write_json(project, name, data):
    project.write_file(name, json.dumps(data, indent=2) + "\n")


def replace_text(project, name, old, new):
    text = (project.root / name).read_text()
    assert old in text
    (project.root / name).write_text(text.replace(old, new))


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def run_git(project, *arguments, code=0):
    process = subprocess.run(["git", *arguments], cwd=project.root, capture_output=True, text=True)
    assert process.returncode == code, process.stdout + process.stderr
    return process.stdout + process.stderr


def commit_all(project):
    if not any((directory / ".git").exists() for directory in (project.root, project.root.parent)):
        run_git(project, "init", "-b", "main")
    run_git(project, "add", "-A")
    run_git(project, "commit", "-m", "Edit")
