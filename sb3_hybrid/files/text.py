"""Users' own words in a spreadsheet, a page or a paper, where they must stay text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a line's closing \\, these would be read as its options
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def spreadsheet_cell(value: Any) -> Any:
    """A CSV cell that no spreadsheet runs as a formula. Numbers pass unchanged."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value


def markdown_text(text: str) -> str:
    """Make Markdown show a text as it is, on one line. An underscore within a word is harmless."""
    text = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def latex_text(text: str) -> str:
    """Make LaTeX show a text as it is, on one line."""
    return " ".join(text.split()).translate(_LATEX)


def one_line(value: object) -> str:
    """Return ``value`` with its line breaks and other control characters spelled out."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(value))


def prose(text: str) -> str:
    """Paragraphs with every character that Markdown, HTML or maths could act on written as a character reference."""
    paragraphs = (one_line(" ".join(paragraph.split())) for paragraph in re.split(r"\n\s*\n", text.strip()))
    special = r"[^\w ,.;?'\"/%-]|_|^-|(?<=\d)\.(?= |$)|(?<=www)\."
    return "\n\n".join(re.sub(special, _reference, paragraph) for paragraph in paragraphs)


def code(value: object) -> str:
    """Inline code, which is safe in a heading or a table too."""
    text = one_line(value)
    if re.search(r"[`|\\<>$]", text):
        return f"<code>{re.sub(r'[^A-Za-z0-9 ]', _reference, text)}</code>"
    return f"`{text}`" if text.strip() else ""


def python_block(source: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", source))])
    return f"{fence}python\n{source}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table of cells that are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _reference(match: re.Match[str]) -> str:
    return f"&#{ord(match[0])};"
