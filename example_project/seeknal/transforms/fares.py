# /// script
# requires-python = ">=3.11"
# dependencies = ["pandas"]
# ///

from seeknal.pipeline import transform


@transform(name="fares", tags=["daily"], owner="finance", cap=9.0)
def fares(ctx):
    """What each trip cost, up to the cap."""
    trips = ctx.ref("transform.trips").merge(ctx.ref("source.tariffs"), on="rider")
    billed_minutes = (trips["minutes"] - trips["free_minutes"]).clip(lower=0)
    fare = trips["unlock_fee"] + billed_minutes * trips["per_minute"]
    trips["fare"] = fare.clip(upper=ctx.params["cap"]).round(2)
    print(f"{(fare > ctx.params['cap']).sum()} of {len(trips)} trips reached the cap")
    return trips[["ride_id", "day", "district", "rider", "minutes", "fare"]]
