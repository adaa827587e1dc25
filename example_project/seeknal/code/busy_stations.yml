kind: code
name: busy_stations
description: Stations with many departures for their size.
code: busy_stations.py
inputs:
  - {ref: transform.trips, alias: trips}
  - {ref: source.stations, alias: stations}
options:
  trips_per_dock: 0.8
