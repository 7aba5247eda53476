"""Tables and paragraphs: wrapped and coloured in a terminal, plain and unwrapped in a pipe."""

import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gpuscale.cli.output import printable

Cell = str | Text


def styled(text: str, style: str = "") -> Text:
    """Never read as markup."""
    return Text(printable(text), style=style)


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else styled(cell)


class Screen:
    def __init__(self) -> None:
        self.interactive = sys.stdout.isatty()
        self.console = Console(highlight=False, markup=False, emoji=False)

    def line(self, *parts: Cell, indent: int = 0) -> None:
        text = Text.assemble(*map(_text, parts))
        if self.interactive:
            self.console.print(Padding.indent(text, indent))
        else:
            print("\n".join((" " * indent + line).rstrip() for line in text.plain.split("\n")))

    def paste(self, text: str, indent: int = 0) -> None:
        """Text to be copied, which wrapping would break."""
        for line in text.split("\n"):
            if self.interactive:
                self.console.print(styled(" " * indent + line, "cyan"), soft_wrap=True)
            else:
                self.line(line, indent=indent)

    def heading(self, text: str) -> None:
        self.line(styled(text, "bold"))

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[Cell]], indent: int = 0) -> None:
        """A header that starts with '>' aligns its column to the right. The last column wraps first."""
        cells = [[_text(cell) for cell in row] for row in rows]
        names = [header.lstrip(">") for header in headers]
        if not self.interactive:
            lines = [names, *([cell.plain.replace("\n", " ") for cell in row] for row in cells)]
            widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
            for line in lines:
                columns = zip(line, widths, headers, strict=True)
                padded = (t.rjust(w) if header.startswith(">") else t.ljust(w) for t, w, header in columns)
                print((" " * indent + "  ".join(padded)).rstrip())
            return
        table = Table(box=None, pad_edge=False, header_style="dim", padding=(0, 1))
        for place, (header, name) in enumerate(zip(headers, names, strict=True)):
            table.add_column(
                name,
                justify="right" if header.startswith(">") else "left",
                overflow="fold",
                no_wrap=place < len(names) - 1 and max((row[place].cell_len for row in cells), default=0) <= 20,
            )
        for row in cells:
            table.add_row(*row)
        self.console.print(Padding.indent(table, indent))
