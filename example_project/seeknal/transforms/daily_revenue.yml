kind: transform
name: daily_revenue
description: Trips and takings for each day and district.
owner: finance
tags: [daily]
inputs:
  - ref: transform.fares
transform: |
  SELECT day, district, count(*) AS trips, sum(fare::DECIMAL(9, 2)) AS revenue
  FROM ref('transform.fares')
  GROUP BY ALL
  ORDER BY ALL
