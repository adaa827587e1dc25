from seeknal.pipeline import source


@source(name="tariffs", source="jsonl", table="data/tariffs.jsonl")
def tariffs(ctx=None):
    """What each kind of rider pays."""
