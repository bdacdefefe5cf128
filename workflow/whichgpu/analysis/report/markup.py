"""Writes Quarto's Markdown. A plain `str` is always text, so a user's words can never become markup."""

import json
import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Markup:
    """Markdown that is passed on as it is. Only this package's own code may be its source."""

    source: str


Inline = str | Markup | Sequence["Inline"]

_BIDI_CONTROLS = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
_NO_BREAK = "\u00a0"


def one_line(text: str) -> str:
    """Without line breaks, terminal escapes, and characters that XML refuses or that reverse what follows."""
    kept = (
        " " if unicodedata.category(each) in ("Cc", "Cs") or each in "\ufffe\uffff" else each
        for each in text
        if each not in _BIDI_CONTROLS
    )
    return re.sub(rf"[^\S{_NO_BREAK}]+", " ", "".join(kept))


def escape(text: str) -> str:
    """Escaping all punctuation also breaks up shortcodes, which Quarto looks for before it parses."""
    return "".join(f"\\{each}" if each in string.punctuation else each for each in one_line(text))


def inline(content: Inline) -> str:
    if isinstance(content, Markup):
        return content.source
    return escape(content) if isinstance(content, str) else "".join(map(inline, content))


def strong(text: str) -> Markup:
    return Markup(f"**{escape(text.strip())}**") if text.strip() else Markup("")


def span(content: Inline, kind: str) -> Markup:
    """Text that the style sheet and the Lua filter know by its class."""
    return Markup(f"[{inline(content)}]{{.{kind}}}")


def code(text: str) -> Markup:
    # Not backticks: Quarto expands shortcodes inside those.
    return span(text, "command")


def tag(origin: str) -> Markup:
    """The mark on a figure that was not measured by the report's author."""
    return span(origin, f"tag .{origin}")


def html_text(text: str) -> str:
    """For raw HTML, in an element or an attribute."""
    return "".join(f"&#{ord(each)};" if each in "<>&\"'{}`" else each for each in one_line(text))


def typst_string(text: str) -> str:
    safe = "".join(f"\\u{{{ord(each):x}}}" if each in '\\"<>{}`' else each for each in one_line(text))
    return f'"{safe}"'


def script_json(content: object) -> str:
    """JSON that can close neither its script element nor its raw block, and opens no shortcode."""
    text = json.dumps(content, allow_nan=False, separators=(",", ":"))
    return re.sub("[<>&`]", lambda match: f"\\u{ord(match[0]):04x}", text)


def raw(language: str, source: str) -> str:
    return f"```{{={language}}}\n{source}\n```"


def table(header: Sequence[str], rows: Iterable[Sequence[Inline]], align: str) -> str:
    """A pipe table. `align` has `l` or `r` for each column."""
    lines = [
        map(escape, header),
        [{"l": ":--", "r": "--:"}[side] for side in align],
        *(map(inline, row) for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
