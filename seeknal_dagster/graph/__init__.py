"""The typed, frozen model of a project: nodes, ports and edges, whatever their file format."""
