"""The delivery path for local files, directories and S3 objects."""
