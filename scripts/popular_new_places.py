"""Score the baseline for `--new`: the most visited places that a user has not been to."""

from collections import Counter
from itertools import islice

import click

import llm_mob_local as mob


class Popular:
    def fit(self, examples):
        self.ranking = [place for place, _ in Counter(p for _, p in examples).most_common()]

    def predict(self, questions):
        for question in questions:
            visited = {stay.place for stay in question.past}
            yield [*islice((place for place in self.ranking if place not in visited), 20)]


@click.command(help=__doc__)
@click.argument("data")
@click.option("--targets", default="trajectories")
def main(data: str, targets: str) -> None:
    scores = mob.run(data, Popular(), targets=targets).result.scores()["new_places"]
    click.echo(f"Acc@10 on {scores['samples']:,} targets at new places: {scores['acc@10']:.1%}")


if __name__ == "__main__":
    main()
