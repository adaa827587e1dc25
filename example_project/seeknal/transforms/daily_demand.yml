kind: transform
name: daily_demand
description: Trips each day, and in the last three days. A late ride updates only the days that count it.
owner: operations
tags: [daily]
# The sample data covers five days. Remove `end` for data that keeps arriving.
partitions: {type: daily, start: 2026-06-01, end: 2026-06-06, column: day}
inputs:
  - {ref: transform.trips, window: [-2, 0]}
transform: |
  SELECT
      DATE '{{ partition }}' AS day,
      count(*) FILTER (day = '{{ partition }}') AS trips,
      count(*) AS trips_in_three_days
  FROM ref('transform.trips')
