"""Rows under a header, split by commas, semicolons or tabs."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from rota.formats import units
from rota.formats.traces.source import Source
from rota.formats.traces.tally import RowError
from rota.model.errors import InputError

TOO_FEW = "the row has too few fields"
TOO_MANY = "the row has too many fields"
# How far a quoted cell may run. Without a bound, one stray quote would swallow the file.
_MAX_CELL_LINES = 20
_GROUPED = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")


def key(header: str) -> str:
    """`Submit Time`, `submit_time` and `submitTime` are one header."""
    return re.sub(r"[\W_]", "", header.lower())


@dataclass(frozen=True)
class Table:
    source: Source
    header_line: int
    delimiter: str
    headers: list[str]

    def index(self, header: str) -> int | None:
        found = [at for at, each in enumerate(self.headers) if key(each) == key(header)]
        if len(found) > 1:
            raise self.error(f"two columns are named {units.shown(header)}; rename one")
        return found[0] if found else None

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.source.path}, line {self.header_line}: {problem}")

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Leaves out empty rows, and the repeated headers of files that were joined."""
        lines, at = self.source.lines, self.header_line
        header = lines[at - 1 : at]
        while at < len(lines):
            cells, used = split_row(lines, at, self.delimiter)
            if any(cells) and lines[at] not in header:
                yield at + 1, cells
            at += used

    def check_width(self, cells: list[str]) -> None:
        """In a row of another width, any value may be under the wrong header."""
        if len(cells) < len(self.headers):
            raise RowError(TOO_FEW)
        if any(cells[len(self.headers) :]):
            raise RowError(TOO_MANY)

    def check_points(self, cells: Iterable[str]) -> None:
        if self._may_group_by_points and any(map(_GROUPED.fullmatch, cells)):
            raise RowError("a number like 1.234 may have a decimal point or a thousands point")

    @cached_property
    def _may_group_by_points(self) -> bool:
        """Spreadsheets that use semicolons write 64000 as 64.000, but never write 0.5."""
        if self.delimiter != ";":
            return False
        pointed = re.finditer(r"(?<![^;\s])[0-9]+\.[0-9]+(?![^;\s])", self.source.text)
        return all(_GROUPED.fullmatch(match[0]) for match in pointed)


def find_table(source: Source, is_known: Callable[[str], bool]) -> Table:
    """The header is the line with the most known names, so a title above it does no harm."""
    tables = []
    for at, line in enumerate(source.head):
        for delimiter in ",;\t" if line.strip() else "":
            headers = split_row([line], 0, delimiter)[0]
            while headers and not headers[-1]:
                headers.pop()
            tables.append(Table(source, at + 1, delimiter, headers))

    def rank(table: Table) -> tuple[int, bool, int, int]:
        width = len(table.headers)
        return sum(map(is_known, set(table.headers))), width > 1, -table.header_line, width

    return max(tables, key=rank, default=Table(source, 1, ",", []))


def one_of(names: Collection[str]) -> Callable[[str], bool]:
    keys = set(map(key, names))
    return lambda header: key(header) in keys


def split_row(lines: list[str], at: int, delimiter: str) -> tuple[list[str], int]:
    """The cells of the row that starts at `at`, and the number of lines that it takes."""
    cells, used = lines[at].split(delimiter), 1
    if '"' in lines[at]:
        ahead = (f"{line}\n" for line in lines[at : at + _MAX_CELL_LINES])
        reader = csv.reader(ahead, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, used = next(reader), reader.line_num
        except csv.Error:
            cells = [cell.strip().strip('"') for cell in cells]
    return list(map(str.strip, cells)), used
