"""Convert a place ID from a user's method or file to the dataset's own type and spelling."""

import re
from collections.abc import Iterable
from functools import cached_property

from llm_mob_local.data.questions import group_by_key
from llm_mob_local.data.stays import Id

_LEADING_ZEROS = re.compile(r"^0+(?=\d+$)")


class PlaceIdConverter:
    """`17`, `17.0`, `"17"` and `"17.0"` are one ID. `"017"` is too, unless the dataset has both."""

    def __init__(self, places: Iterable[Id]) -> None:
        self.places = frozenset(places)

    def convert_id(self, value: Id) -> Id:
        """Return the place that `value` denotes, or `value` if no single place matches."""
        if value in self.places:
            return value
        key = _get_key(value)
        matches = self._by_unpadded_key.get(_LEADING_ZEROS.sub("", key), [])
        if len(matches) > 1:
            matches = [place for place in matches if _get_key(place) == key]
        return matches[0] if len(matches) == 1 else value

    @cached_property
    def _by_unpadded_key(self) -> dict[str, list[Id]]:
        return group_by_key(self.places, lambda place: _LEADING_ZEROS.sub("", _get_key(place)))


def _get_key(value: Id) -> str:
    # A late import: the module imports pandas, which --help must not load.
    from llm_mob_local.importing.fields.values import normalize_id

    return normalize_id(value)
