"""Format tables, headings and paragraphs as plain text, Markdown, LaTeX or HTML."""

import html
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tabulate import tabulate

from llm_mob_local.errors import UserError, format_message

_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "[": "{[}",  # after the \\ that ends a row, LaTeX would parse [ and * as its options
    "*": "{*}",
} | {character: f"\\{character}" for character in "&%$#_{}"}

_MAX_SINGLE_COLUMN_CHARACTERS = 62  # about one column of a two-column page, in \scriptsize

type Columns = Mapping[str, Sequence[str]]
"""Equally long columns of cells, by heading."""


class Highlighted(str):
    """The text of a table cell to emphasize."""


class Markup(NamedTuple):
    """An output format. Each template has one %s, which receives escaped text."""

    table_format: str
    """The `tablefmt` argument of `tabulate`."""
    escape: Callable[[str], str]
    highlight_template: str
    heading_template: str
    paragraph_template: str

    def format_table(self, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        """Format a table with its first column aligned left and the others aligned right."""
        cells = [[self.format_text(text) for text in row] for row in rows]
        headers = [self.format_text(text) for text in headings]
        alignment = ["left", *["right"] * (len(headings) - 1)]
        return tabulate(
            cells, headers, self.table_format, colalign=alignment, disable_numparse=True
        )

    def format_columns(self, columns: Columns) -> str:
        return self.format_table(list(columns), list(zip(*columns.values(), strict=True)))

    def format_heading(self, text: str) -> str:
        return self.heading_template % self.format_text(text)

    def format_paragraph(self, sentences: Sequence[str]) -> str:
        text = self.paragraph_template % self.format_text(format_message(" ".join(sentences)))
        return textwrap.fill(text, width=88, break_on_hyphens=False, break_long_words=False)

    def format_text(self, text: str) -> str:
        escaped = self.escape(" ".join(text.splitlines()))
        return self.highlight_template % escaped if isinstance(text, Highlighted) else escaped


def _escape_markdown(text: str) -> str:
    """Escape Markdown syntax, except brackets and underscores that cannot start any."""
    return re.sub(r"[\\`*|<>&~$]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX_ESCAPES))


TEXT = Markup("simple", str, "*%s", "%s", "%s")
# For notebooks. "unsafehtml" only stops tabulate from escaping the cells a second time.
HTML = Markup("unsafehtml", html.escape, "<b>%s</b>", "<h4>%s</h4>", "<p><small>%s</small></p>")
LATEX = Markup("latex_raw", _escape_latex, r"\textbf{%s}", "%s", "%s")
MARKUPS = {
    "text": TEXT,
    "markdown": Markup("pipe", _escape_markdown, "**%s**", "### %s", "%s"),
    "latex": LATEX,
}


def get_markup(format: str) -> Markup:
    if format not in MARKUPS:
        raise UserError(f"There is no format {format}. Give {', '.join(MARKUPS)} or csv.")
    return MARKUPS[format]


def format_latex_float(
    label_columns: Columns,
    groups: Mapping[str, Columns],
    caption: Sequence[str],
    comments: Sequence[str],
) -> str:
    """Format a LaTeX table that needs no package.

    Args:
        label_columns: The columns on the left, which are aligned left.
        groups: The other columns, by the heading that spans them.
        caption: The sentences of the caption.
        comments: Sentences for the author, which follow the table as a LaTeX comment.
    """
    columns = [
        [heading, *cells]
        for group in (label_columns, *groups.values())
        for heading, cells in group.items()
    ]
    rows = [[LATEX.format_text(cell) for cell in row] for row in zip(*columns, strict=True)]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    header, *body = (" & ".join(map(str.ljust, row, widths, strict=True)) + r" \\" for row in rows)
    group_headings = [
        rf"\multicolumn{{{len(group)}}}{{|c}}{{{LATEX.format_text(heading)}}}"
        for heading, group in groups.items()
    ]
    alignment = "l" * len(label_columns) + "".join("|" + "r" * len(g) for g in groups.values())
    character_count = sum(max(map(len, cells)) + 1 for cells in columns)
    environment = "table*" if character_count > _MAX_SINGLE_COLUMN_CHARACTERS else "table"
    lines = [
        rf"\begin{{{environment}}}[t]",
        rf"\caption{{{LATEX.format_paragraph(caption)}}}",
        r"\centering\scriptsize\setlength{\tabcolsep}{3pt}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\hline",
        " & ".join([""] * len(label_columns) + group_headings) + r" \\",
        header,
        r"\hline",
        *body,
        r"\hline",
        r"\end{tabular}",
        rf"\end{{{environment}}}",
        *(f"% {line}" for line in LATEX.format_paragraph(comments).splitlines()),
    ]
    return "\n".join(lines)
