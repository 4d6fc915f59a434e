"""Gowalla's categories, which are lists such as `[{'url': '/categories/1', 'name': 'Gym'}]`."""

import pandas as pd

from llm_mob_local.importing.fields.values import Column, map_unique
from llm_mob_local.importing.roles import NAMES_BY_ROLE, normalize_column_name

# Some copies have semicolons for commas. A name with an apostrophe is in double quotes.
_CATEGORY_LIST_PATTERN = r"""^\[\{.*?['"]name['"]: u?(?P<quote>['"])(?P<name>.*?)(?P=quote)[,;}]"""
_LIST_COLUMN_NAMES = "poicategoryid", "spotcategories"


def rename_category_list_column(table: pd.DataFrame) -> pd.DataFrame:
    """Rename a column of category lists to `category`, unless `table` has a category column."""
    names = {normalize_column_name(name): name for name in table}
    if names.keys() & NAMES_BY_ROLE["category"]:
        return table
    for name in map(names.get, names.keys() & _LIST_COLUMN_NAMES):
        if str(next(iter(table[name].dropna()), "")).startswith("[{"):
            return table.rename(columns={name: "category"})
    return table


def parse_category_lists(column: Column) -> Column:
    """Replace each category list in `column` with its first name. Other values are unchanged."""

    def extract_names(texts: Column) -> Column:
        return texts.str.extract(_CATEGORY_LIST_PATTERN)["name"].fillna(texts)

    return map_unique(column, extract_names)
