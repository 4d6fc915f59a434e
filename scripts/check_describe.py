"""Count how often `describe`'s home and work are the demo's true ones, or trackintel's."""

import argparse
import logging
from collections import Counter

import pandas as pd
from trackintel.analysis import osna_method

import llm_mob_local as mob
from llm_mob_local.applications.describe.diary import Diary
from llm_mob_local.data.bundled import load_dataset
from llm_mob_local.data.demo import simulate_population


def find_trackintel_labels(dataset, user):
    stays = Diary.from_bundled_dataset(dataset, user).stays.dropna(subset="place")
    names = {"place": "location_id", "start": "started_at", "end": "finished_at"}
    labelled = osna_method(stays.rename(columns=names).assign(user_id=user))
    return labelled.dropna(subset="purpose").groupby("purpose")["location_id"].first().to_dict()


def count_agreement(name, users=None, **options):
    dataset, population, counts = load_dataset(name), simulate_population(), Counter()
    for user in dataset.stays["user_id"].unique().tolist()[:users]:
        description, references = mob.describe(name, user, **options), {}
        if name == "demo":
            references["truth"] = {
                "home": population.homes[user],
                "work": population.workplaces[user],
            }

        references["trackintel"] = find_trackintel_labels(dataset, user)
        for title, reference in references.items():
            for role in "home", "work":
                place = getattr(description, role).place
                outcome = "same" if place == reference.get(role) else "other"
                counts[title, role, "cannot tell" if place is None else outcome] += 1
    return pd.Series(counts).unstack(fill_value=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["demo", "geolife"])
    parser.add_argument("--users", type=int, default=argparse.SUPPRESS, help="only the first few")
    parser.add_argument("--model", default=argparse.SUPPRESS)
    logging.disable()
    print(count_agreement(**vars(parser.parse_args())))
