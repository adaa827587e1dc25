load_from:
  - python_file:
      relative_path: example_project/definitions.py
      location_name: bike_share
