from textwrap import dedent, indent


def write_script(project, name, language, text, inputs=("transform.numbers",), **keys):
    """Write a script node whose text is a YAML block that starts on line 5."""
    path = project.add_node("script", name, inputs, **keys)
    kind_line, name_line, *other_lines = path.read_text().splitlines(keepends=True)
    block = indent(dedent(text).strip(), "  ")
    path.write_text(
        f"{kind_line}{name_line}language: {language}\nscript: |\n{block}\n{''.join(other_lines)}"
    )


def write_handled_script(project, name, *arguments, **keys):
    """Write a script node, and the node `on_<name>` that reads its error port."""
    write_script(project, name, *arguments, **keys)
    project.add_sql_node(f"on_{name}", "FROM input_0", [f"script.{name}:error"])


def read_failure(project, name):
    (row,) = project.read_rows(f"transform.on_{name}")
    return row
