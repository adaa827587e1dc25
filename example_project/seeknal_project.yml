name: bike_share
description: Rides, fares and station balance for a small bike-share scheme. The data is made up.

# These run while `seeknal-dagster dev` does.
schedules:
  nightly: {cron: "0 2 * * *", timezone: Europe/Oslo, select: "tag:daily"}
sensors:
  new_rides: {watch: source.rides}
