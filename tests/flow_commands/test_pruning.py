from tests.flow_commands.flows import read_json, replace_text, write_json


def test_prune_requires_a_successful_run_of_the_current_files(flow):
    def prune_and_list_columns():
        flow.invoke_cli("flow", "prune")
        return list(read_json(flow, "documentation.json")["columns"]["big:kept"])

    descriptions = {"AMOUNT": "In cents.", "id": "The order.", "note": "Free text."}
    write_json(flow, "documentation.json", {"columns": {"big:kept": descriptions}})
    assert prune_and_list_columns() == ["AMOUNT", "id", "note"]

    flow.run()
    flow.write_file("data/orders.csv", "amount,note\n20,late\n")
    assert "Skipped flow.big:kept" in flow.invoke_cli("flow", "prune").err
    replace_text(flow, "templates/at_least.sql", "SELECT *", "SELECT missing")
    flow.run(code=1)
    assert prune_and_list_columns() == ["AMOUNT", "id", "note"]

    replace_text(flow, "templates/at_least.sql", "SELECT missing", "SELECT *")
    flow.run()
    assert "big:kept: id" in flow.invoke_cli("flow", "prune", "--dry-run").out
    assert read_json(flow, "documentation.json")["columns"]["big:kept"] == descriptions
    assert prune_and_list_columns() == ["AMOUNT", "note"]


def test_component_keeps_a_description_that_any_instance_uses(flow):
    descriptions = {"id": "The order.", "gone": "Removed."}
    write_json(flow, "documentation.json", {"columns": {"big:kept": descriptions}})
    flow.invoke_cli("flow", "group", "big", "--as", "part")
    flow.invoke_cli("flow", "add", "second", "--component", "part", "--input", "summed")
    write_json(flow, "documentation.json", {"columns": {"second:kept": {"id": "Not here."}}})
    flow.run()
    flow.invoke_cli("flow", "prune")
    assert read_json(flow, "documentation.json") == {"columns": {}}
    remaining = read_json(flow, "components/part.json")["documentation"]["columns"]
    assert remaining == {"big:kept": {"id": "The order."}}
