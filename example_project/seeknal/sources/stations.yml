kind: source
name: stations
description: Where the docks are.
source: csv
table: data/stations.csv
columns:
  docks: How many bikes the station can hold.
