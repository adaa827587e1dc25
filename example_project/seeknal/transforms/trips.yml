kind: transform
name: trips
description: Rides with their length and district. Bikes put straight back are left out.
owner: operations
tags: [daily]
params:
  shortest_minutes: 2
inputs:
  - ref: source.rides
  - ref: source.stations
transform: |
  SELECT
      ride.*,
      ride.started_at::DATE AS day,
      date_diff('minute', ride.started_at, ride.ended_at) AS minutes,
      station.district
  FROM ref('source.rides') AS ride
  JOIN ref('source.stations') AS station ON station.station_id = ride.from_station
  WHERE minutes >= {{ shortest_minutes }}
  ORDER BY ride.ride_id
tests:
  - unique: [ride_id]
  - accepted_values: {column: rider, values: [member, casual]}
