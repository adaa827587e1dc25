"""SQL templates, flows and components: the files of a Duckpad project."""
