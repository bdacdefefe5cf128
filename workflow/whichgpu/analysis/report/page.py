"""The blocks that a computed part of the report is made of, for HTML and for Typst."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from whichgpu.analysis.report.markup import Inline, html_text, inline, raw, table, typst_string


@dataclass(frozen=True)
class Panel:
    """One figure, with the numbers that it draws."""

    name: str
    """Its file name under figures/, without the ending."""
    svg: bytes
    csv: bytes
    alt: str
    caption: str


class Part:
    """What `report/index.qmd` includes in one place."""

    def __init__(self) -> None:
        self.blocks: list[str] = []
        self.figures: list[Panel] = []

    def heading(self, title: Inline, level: int = 3) -> None:
        self.blocks.append(f"{'#' * level} {inline(title).strip()}")

    def say(self, *content: Inline) -> None:
        # Leading spaces would make a code block.
        if text := inline(content).strip():
            self.blocks.append(text)

    def note(self, *content: Inline) -> None:
        if text := inline(content).strip():
            self.blocks.append(f"::: note\n{text}\n:::")

    def caption(self, text: str) -> None:
        """Names the table that follows."""
        self.blocks.append(f"::: lead-in\n{inline(text).strip()}\n:::")

    def bullets(self, items: Iterable[Inline], most: int | None = None) -> None:
        """A list. What goes beyond `most` is folded away."""
        lines = [f"- {inline(item).strip()}" for item in items]
        if most is None or len(lines) <= most + 1:
            most = len(lines)
        if lines:
            self.blocks.append("\n".join(lines[:most]))
        if lines[most:]:
            with self.fold(f"{len(lines) - most} more"):
                self.blocks.append("\n".join(lines[most:]))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Inline]], align: str) -> None:
        """`align` has `l` or `r` for each column, or `w` for a last one of prose. Empty columns are left out."""
        cells = list(rows)
        kept = [i for i in range(len(header)) if any(inline(row[i]) not in ("", "–") for row in cells)]
        if not kept:
            return
        sides = "".join(align[i] for i in kept)
        body = table(
            [header[i] for i in kept], [[row[i] for i in kept] for row in cells], sides.replace("w", "l")
        )
        self.blocks.append(f"::: {{.scroll{' .wrap' * sides.endswith('w')} tabindex=0}}\n{body}\n:::")

    @contextmanager
    def fold(self, summary: str, folded: bool = True, on_paper: bool = True) -> Iterator[None]:
        """Detail that a reader opens on the page. On paper it is printed, or left to the page if it is long."""
        if not folded:
            yield
            return
        self.blocks.append(raw("html", f"<details><summary>{html_text(summary)}</summary>"))
        if on_paper:
            self.blocks.append(raw("typst", f"#fold-title({typst_string(summary)})"))
            yield
        else:
            self.blocks.append(
                raw("typst", f"#note({typst_string(f'{summary}: see the web page or the CSV tables.')})")
            )
            self.blocks.append(":::: screen")
            yield
            self.blocks.append("::::")
        self.blocks.append(raw("html", "</details>"))

    def panels(self, panels: Sequence[Panel]) -> None:
        if not panels:
            return
        self.figures += panels
        self.blocks.append(raw("html", f'<div class="panels">{"".join(map(_html, panels))}</div>'))
        self.blocks.append(raw("typst", f"#panels({', '.join(map(_typst, panels))})"))

    def html(self, source: str) -> None:
        self.blocks.append(raw("html", source))

    @property
    def markdown(self) -> str:
        return "\n\n".join(self.blocks) + "\n"


def _html(panel: Panel) -> str:
    # The table travels inside the page, so that index.html alone can be sent on.
    data = base64.b64encode(panel.csv).decode()
    return (
        f'<figure><img src="figures/{panel.name}.svg" alt="{html_text(panel.alt)}">'
        f"<figcaption>{html_text(panel.caption)} "
        f'<a download="{panel.name}.csv" href="data:text/csv;base64,{data}">CSV</a></figcaption></figure>'
    )


def _typst(panel: Panel) -> str:
    return f"panel({', '.join(map(typst_string, (f'figures/{panel.name}.svg', panel.alt, panel.caption)))})"
