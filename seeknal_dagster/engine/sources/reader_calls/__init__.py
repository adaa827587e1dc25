"""Make a source template's calls of read_csv, read_json and read_parquet lossless."""
