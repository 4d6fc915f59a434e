"""Write large synthetic files for the benchmarks. Each writer takes a directory and a row count."""

from pathlib import Path

import numpy as np
import pandas as pd

_BATCH_SIZE = 250_000


def _split_into_batches(row_count: int) -> list[np.ndarray]:
    return np.array_split(np.arange(row_count), -(-row_count // _BATCH_SIZE))


def write_city(directory: Path, row_count: int) -> Path:
    """Write a year of check-ins: 500 for each user, 90% of them at that user's 40 usual places."""
    rng, place_count = np.random.default_rng(0), row_count // 25
    usual_places = (place_count * rng.random((row_count // 500, 40)) ** 3).astype(int)
    user = np.arange(row_count) // 500
    habit = (40 * rng.random(row_count) ** 3).astype(int)
    place = np.where(
        rng.random(row_count) < 0.9,
        usual_places[user, habit],
        rng.integers(place_count, size=row_count),
    )
    minute = 1440 * rng.integers(364, size=row_count) + (
        480 + 211 * habit + rng.normal(0, 60, row_count)
    )
    lat, lon = (rng.normal(0, 0.05, (2, place_count)) + np.c_[[40.75, -73.95]]).round(6)[:, place]
    time = np.datetime64("2024-01-01") + minute.astype("m8[m]")
    table = pd.DataFrame({"user": user, "time": time, "place": place, "lat": lat, "lon": lon})
    table.to_parquet(directory / "city.parquet")
    return directory / "city.parquet"


def write_one_user(output_directory: Path, row_count: int) -> Path:
    """Write one user's check-ins, 10 minutes apart: 90% at 40 places, and 10% at many others."""
    rng, path = np.random.default_rng(0), output_directory / "one-user.parquet"
    usual, other = (40 * rng.random(row_count) ** 3).astype(int), rng.permutation(row_count) // 10
    place = np.where(rng.random(row_count) < 0.9, usual, other)
    time = pd.date_range(end="2025-01-01", periods=row_count, freq="10min")
    lat, lon = 40.75 + np.sin(place) / 20, -73.95 + np.sin(place * 0.618) / 20
    table = pd.DataFrame({"user": 1, "time": time, "place": place, "lat": lat, "lon": lon})
    table.to_parquet(path)
    return path


def make_check_ins(layout: str, row_count: int, batch: np.ndarray) -> pd.DataFrame:
    """Return unsorted, worldwide check-ins, with one user per 50 rows and one place per 5."""
    rng = np.random.default_rng(batch[0])
    user, place = (rng.integers(row_count // divisor, size=len(batch)) for divisor in (50, 5))
    times = pd.to_datetime(rng.integers(1_230_000_000, 1_290_000_000, len(batch)), unit="s")
    coordinates = {
        "lat": (60 * np.sin(place)).round(8),
        "lon": (place * 0.6180339 % 360 - 180).round(8),
    }
    if layout == "snap":
        time = times.strftime("%Y-%m-%dT%H:%M:%SZ")
        return pd.DataFrame({"user": user, "time": time, **coordinates, "place": place})
    venue = {"venue": map("{:024x}".format, place + 1), "kind": map("{:024x}".format, place % 400)}
    venue["category"] = map("Café number {}".format, place % 400)
    time = times.strftime("%a %b %d %H:%M:%S +0000 %Y")
    columns = {name: list(values) for name, values in venue.items()}
    offset = (coordinates["lon"] / 15).round().astype(int) * 60
    return pd.DataFrame({"user": user, **columns, **coordinates, "offset": offset, "time": time})


def write_check_ins(layout: str, directory: Path, row_count: int) -> Path:
    for batch in _split_into_batches(row_count):
        make_check_ins(layout, row_count, batch).to_csv(
            directory / "rows.txt",
            sep="\t",
            header=False,
            index=False,
            mode="a",
            encoding="latin-1",
        )
    return directory / "rows.txt"


def write_busy_spot(directory: Path, row_count: int) -> Path:
    """Write stays with no place ID: half within metres of one point, and half across a city."""
    row_count = min(row_count, 2_000_000)  # the row limit of place clustering
    rng, row = np.random.default_rng(0), np.arange(row_count)
    lat, lon = rng.normal(0, np.where(row % 2, 5e-5, 0.05), (2, row_count)) + np.c_[[40.75, -73.95]]
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(row % 500 * 6, "h")
    stays = pd.DataFrame({"user": row // 500, "time": time, "minutes": 60, "lat": lat, "lon": lon})
    stays.to_csv(directory / "stays.csv", index=False, float_format="%.7f")
    return directory / "stays.csv"


def write_records(directory: Path, row_count: int) -> Path:
    """Write Takeout's Records.json, with a fix every minute and a move every three hours."""
    rng = np.random.default_rng(0)
    with (directory / "Records.json").open("w") as file:
        file.write('{"locations": [')
        for minute in _split_into_batches(row_count):
            lat, lon = rng.integers(2000, size=(2, len(minute))) + minute // 180 % 41 * 50_000
            times = np.datetime_as_string(
                np.datetime64("2010-01-01", "ms") + minute.astype("m8[m]")
            )
            fixes = {"latitudeE7": lat + 513_000_000, "longitudeE7": lon + 123_000_000}
            fixes |= {"accuracy": 12, "source": "WIFI", "deviceTag": 1234567890}
            table = pd.DataFrame(fixes | {"timestamp": times + "Z"})
            file.write(("," if minute[0] else "") + table.to_json(orient="records", indent=2)[1:-1])
        file.write("]}")
    return directory / "Records.json"
