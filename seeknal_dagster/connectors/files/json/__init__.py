"""JSON and JSONL files: lossless type inference and reading."""
