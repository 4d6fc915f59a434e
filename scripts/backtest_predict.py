"""Backtest a predictor through its public API: hold out the latest stays, and time the answers."""

import time

import click
import pandas as pd

import llm_mob_local as mob


@click.command(help=__doc__)
@click.argument("data")
@click.option("--known", default=0.8, help="The share of the stays, by time, that is not hidden.")
@click.option("--until", default=1.0, help="Ask about no stay after this share.")
@click.option("--questions", default=3000, help="The maximum number of each question type.")
def main(data: str, known: float, until: float, questions: int) -> None:
    table = mob.load(data).table
    start_times = table["started_at"]
    now, end = start_times.quantile([known, until])
    past = table[start_times < now]
    future = table[start_times.between(now, min(end, now + pd.Timedelta(weeks=8)))]
    is_known_user = future["user_id"].isin(past["user_id"].unique())
    stays = mob.load(past)
    habit, frequency = mob.predictor(stays), mob.predictor(stays, "frequency", history=10**6)
    click.echo(habit.backtest().round(3).to_string())

    is_within_a_day = future["started_at"] < now + pd.Timedelta(days=1)
    first_stays = future[~is_known_user].groupby("user_id").head(1)
    targets_by_question = {
        "the next stay": future[is_known_user].groupby("user_id").head(1).assign(started_at=None),
        "a time within a day": future[is_known_user & is_within_a_day],
        "a time within 8 weeks": future[is_known_user & ~is_within_a_day],
        "a user with no stay": first_stays,
        "the same, within 2 weeks": first_stays[
            first_stays["started_at"] < now + pd.Timedelta(weeks=2)
        ],
    }
    rows = []
    for question, targets in targets_by_question.items():
        for stay in targets.sample(frac=1, random_state=0).head(questions).itertuples():
            start_time = time.perf_counter()
            answer = habit.predict(stay.user_id, stay.started_at)
            seconds = time.perf_counter() - start_time
            answers = answer, frequency.predict(stay.user_id, stay.started_at)
            hits = (table["prediction"][0][:1] == [stay.location_id] for table in answers)
            rows.append((question, *hits, max(answer["probabilities"][0] or [0]), 1000 * seconds))
    share_columns = ["Acc@1", "counting visits", "claimed"]
    groups = pd.DataFrame(rows, columns=["asked", *share_columns, "ms"]).groupby(
        "asked", sort=False
    )
    scores = (100 * groups[share_columns].mean()).assign(questions=groups.size())
    scores[["median ms", "95% ms"]] = groups["ms"].quantile([0.5, 0.95]).unstack()
    click.echo(scores.round(1).to_string())

    visits = future.head(10)
    start_time = time.perf_counter()
    for row in range(len(visits)):
        habit.update(visits.iloc[[row]])
    click.echo(f"An update takes {(time.perf_counter() - start_time) / len(visits):.2f} s.")


if __name__ == "__main__":
    main()
