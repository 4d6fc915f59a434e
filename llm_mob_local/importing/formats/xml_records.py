"""Stream selected elements of an XML document, without building its tree."""

import codecs
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple
from xml.parsers import expat

from llm_mob_local.errors import UserError
from llm_mob_local.importing.limits import RECORD_BYTES, SizeBudget, check_depth

_CHUNK_BYTES = 2**20


class XmlRecord(NamedTuple):
    tag: str
    attributes: dict[str, str]
    texts: defaultdict[str, list[str]]
    """The text of each descendant in `field_tags`, by tag."""

    def get_text(self, tag: str) -> str | None:
        return next(iter(self.texts[tag]), None)


def strip_leading_whitespace(content: bytes) -> bytes:
    """Remove a BOM and any whitespace before the XML declaration, where it is not allowed."""
    return content.removeprefix(codecs.BOM_UTF8).lstrip()


def iterate_xml_records(
    content: bytes, record_tags: Collection[str], field_tags: Collection[str], budget: SizeBudget
) -> Iterator[XmlRecord]:
    """Yield each element in `record_tags`. Namespace prefixes are ignored."""
    budget.check_expansion(content.count(b"<") * RECORD_BYTES, "its XML elements")
    open_tags: list[str] = []
    text_parts: list[str] = []
    open_records: list[XmlRecord] = []
    finished_records: list[XmlRecord] = []

    def handle_start_tag(name: str, attributes: dict[str, str]) -> None:
        tag = name.rpartition(":")[2]
        open_tags.append(tag)
        check_depth(len(open_tags), "XML elements")
        text_parts.clear()
        if tag in record_tags:
            open_records.append(XmlRecord(tag, attributes, defaultdict(list)))

    def handle_end_tag(_name: str) -> None:
        tag = open_tags.pop()
        if tag in record_tags:
            finished_records.append(open_records.pop())
        elif tag in field_tags and open_records:
            open_records[-1].texts[tag].append("".join(text_parts))

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = handle_start_tag
    parser.EndElementHandler = handle_end_tag
    parser.CharacterDataHandler = text_parts.append
    parser.EntityDeclHandler = parser.AttlistDeclHandler = _reject_declaration
    content = strip_leading_whitespace(content)
    for offset in range(0, len(content) + 1, _CHUNK_BYTES):
        chunk = content[offset : offset + _CHUNK_BYTES]
        is_final = len(chunk) < _CHUNK_BYTES
        try:
            parser.Parse(chunk, is_final)
        except (LookupError, ValueError) as error:  # the declared encoding is not supported
            raise expat.ExpatError(error) from error
        yield from finished_records
        finished_records.clear()


def _reject_declaration(*_arguments: object) -> None:
    raise UserError(
        "Its DOCTYPE declares entities or attributes, which can expand without limit. Remove the "
        "DOCTYPE."
    )
