"""A page of tables, as text and as HTML."""

import textwrap
from collections.abc import Sequence
from html import escape
from typing import NamedTuple, Self

from cvxchoquet._capacity.summary import text_table

# Notes in plain text are wrapped at this many characters.
_NOTE_WIDTH = 100


class TextColumn(NamedTuple):
    heading: str
    cells: Sequence[str]
    is_numeric: bool = False


class Section(NamedTuple):
    columns: Sequence[TextColumn]
    notes: Sequence[str] = ()

    @property
    def lines(self) -> list[tuple[str, ...]]:
        """The headings, and then the rows."""
        return list(zip(*([c.heading, *c.cells] for c in self.columns), strict=True))


class Document(str):
    """A string of plain text that also has an HTML version, which notebooks display."""

    _html: str

    @classmethod
    def of(cls, title: str, sections: Sequence[Section]) -> Self:
        document = cls("\n\n".join([title, *map(_text, sections)]))
        parts = [f"<p><strong>{_escaped(title)}</strong></p>", *map(_html, sections)]
        # These classes stop a notebook's MathJax from typesetting names with dollar signs.
        opening = '<div class="tex2jax_ignore mathjax_ignore">'
        document._html = "\n".join([opening, *parts, "</div>"])
        return document

    def to_html(self) -> str:
        return self._html

    def _repr_html_(self) -> str:
        return self._html

    def __repr__(self) -> str:
        return str(self)


def _text(section: Section) -> str:
    sides = "".join(">" if column.is_numeric else "<" for column in section.columns)
    lines = [[" ".join(cell.splitlines()) for cell in line] for line in section.lines]
    notes = [textwrap.fill(note, _NOTE_WIDTH, subsequent_indent="  ") for note in section.notes]
    return "\n".join([text_table(lines, sides), *notes] if lines else notes)


def _html(section: Section) -> str:
    sides = ["right" if column.is_numeric else "left" for column in section.columns]

    def row(cells: Sequence[str], tag: str) -> str:
        styled = (
            f'<{tag} style="text-align: {side}; padding: 0.2em 0.6em">{_escaped(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        )
        return f"<tr>{''.join(styled)}</tr>"

    parts = [f"<p>{'<br>'.join(map(_escaped, section.notes))}</p>"]
    if section.columns:
        head, *body = section.lines
        rows = "\n".join(row(line, "td") for line in body)
        parts.insert(0, f"<table><thead>{row(head, 'th')}</thead><tbody>\n{rows}\n</tbody></table>")
    return "\n".join(parts)


def _escaped(text: str) -> str:
    """Escape for HTML, and to ASCII, so that a saved file does not depend on its encoding."""
    return escape(text).encode("ascii", "xmlcharrefreplace").decode()
