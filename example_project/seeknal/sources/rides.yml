kind: source
name: rides
description: One row per ride, as the docks report it.
source: csv
table: data/rides.csv
