import polars as pl


def run(trips, stations, *, options, contexts):
    departures = trips.group_by(station_id="from_station").len("trips")
    busy = stations.join(departures, on="station_id").filter(
        pl.col("trips") / pl.col("docks") >= options["trips_per_dock"]
    )
    return {"output": busy.select("name", "docks", "trips").sort("name")}
