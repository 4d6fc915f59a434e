"""The account of an import: how the source was read, and what became of every row."""

import pandas as pd
from pydantic import BaseModel

from llm_mob_local.importing.options import DateOrder
from llm_mob_local.text import counted, some


class Dropped(BaseModel):
    rows: int = 0
    example: str = ""
    remedy: str = ""


class Conventions(BaseModel):
    """What a whole source shows, and a few more rows of it may not."""

    date_order: DateOrder | None = None
    duration_unit: str | None = None
    timezone: str | None = None


class Summary(BaseModel):
    rows: int = 0
    """Read from the source. Each became a stay, or part of one, or is under `dropped`."""
    notes: list[str] = []
    dropped: dict[str, Dropped] = {}
    """By rule."""
    lost_users: dict[str, str] = {}
    """Users with no stay left, each with the rule that took their last row."""

    conventions: Conventions = Conventions()
    repeated_hour: list[int] = []
    """The table's rows that began just after the clocks went back, so their time came twice."""

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def count(self, rule: str, rows: int, example: object = "", remedy: str = "") -> None:
        if rows:
            first = Dropped(example=str(example)[:80], remedy=remedy)
            self.dropped.setdefault(rule, first).rows += rows

    def drop(
        self, rows: pd.DataFrame, faulty: pd.Series[bool], rule: str, remedy: str, show: str = ""
    ) -> pd.DataFrame:
        """The rows that are not `faulty`. The first that is gives its `show` as the example."""
        if not faulty.any():
            return rows
        kept, gone = rows[~faulty], rows[faulty]
        examples = gone[show].dropna() if show else ()
        self.count(rule, len(gone), next(iter(examples), ""), remedy)
        self.lose(gone["user"], kept["user"], rule)
        return kept

    def lose(self, users: pd.Series[str], left: pd.Series[str], rule: str) -> None:
        lost = pd.Index(users.dropna().unique()).difference(pd.Index(left.dropna().unique()))
        self.lost_users |= dict.fromkeys(lost, rule)

    def losses(self) -> list[str]:
        """A sentence for each rule that dropped something."""
        lines = []
        for rule, dropped in self.dropped.items():
            example = f", such as {dropped.example!r}" if dropped.example else ""
            users = [user for user, cause in self.lost_users.items() if cause == rule]
            lost = f" With them went {counted(len(users), 'user')}: {some(users)}." if users else ""
            lines.append(f"{counted(dropped.rows, 'row')}: {rule}{example}.{lost} {dropped.remedy}")
        return [line.rstrip() for line in lines]
