kind: script
name: record_days
description: The days on which a district beat its best takings so far.
language: javascript
inputs:
  - ref: transform.daily_revenue
script: |
  const best = new Map();
  for (const { day, district, revenue } of rows) {
    if (revenue > (best.get(district) ?? 0)) {
      best.set(district, revenue);
      emit({ day, district, revenue });
    }
  }
schema:
  - {name: day, type: date}
  - {name: district, type: string}
  - {name: revenue, type: number}
