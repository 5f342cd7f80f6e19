"""Programs for every row count up to a limit, as one table of words, and the routine that runs from it."""

import errno
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.backends.cpu.codegen.ir import I32, I64, POINTER, Function
from tilewright.backends.cpu.codegen.records import WORD, Record, integers
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.runtime.program import Program, Word
from tilewright.backends.cpu.runtime.workspace import run_and_leave
from tilewright.kernel.sizes import ceil_div


class Growth(NamedTuple):
    """A word of a program that depends on the rows."""

    place: int
    unit: int  # For every so many rows, or part of them,
    factor: int  # it grows by this,
    most: int  # up to this.

    def at(self, rows: int) -> int:
        return min(ceil_div(rows, self.unit) * self.factor, self.most)


def reduced_rows(rows: int, tile: int) -> int:
    """A count below twice the tile's, which needs the same tiles."""
    return min(rows, tile + rows % tile)


class Section(NamedTuple):
    """One kernel's share of a table."""

    rows: range
    tile: int
    growths: Sequence[Growth]
    programs: Mapping[int, Program]  # By `reduced_rows`.


GROWTH = Record(**integers(" ".join(Growth._fields)))
# A table starts with the number of its sections, and then has one of these for each. `_at` counts words
# from the table's start, and so does each of the 2·tile numbers at `jobs_at`.
SECTION = Record(**integers("fewest_rows most_rows tile job_words growths growths_at jobs_at"))


def table_words(sections: Sequence[Section]) -> list[Word]:
    heads: list[Word] = [len(sections)]
    rest: list[Word] = []

    def added(words: Sequence[Word]) -> int:
        rest.extend(words)
        return 1 + len(sections) * len(SECTION.fields) + len(rest) - len(words)

    for rows, tile, growths, programs in sections:
        jobs = {edge: tuple(program.words()) for edge, program in programs.items()}
        places = {job: added(job) for job in dict.fromkeys(jobs.values())}
        heads += [rows[0], rows[-1], tile, len(next(iter(places))), len(growths)]
        heads.append(added([word for growth in growths for word in growth]))
        heads.append(added([places[jobs[edge]] if edge in jobs else 0 for edge in range(2 * tile)]))
    return heads + rest


@dataclass(frozen=True)
class RunRows(Routine):
    """Gives what `Run` does, or ERANGE for a count that the table lacks."""

    longest_job: int  # In words.

    def write(self, f: Function) -> None:
        f.result = I32
        services, table, call, rows = f.parameters(services=POINTER, table=POINTER, call=POINTER, rows=I64)
        job = f.allocate(f"[{self.longest_job} x i64]", "job")
        with f.loop("section", 0, table.load(I64, "sections")) as number:
            section = SECTION.at(table + (number * SECTION.bytes + WORD))
            with f.when((rows >= section.fewest_rows) & (rows <= section.most_rows)):
                edge = rows.at_most(section.tile + rows % section.tile)  # As `reduced_rows`.
                source = table + (table + (section.jobs_at + edge) * WORD).load(I64) * WORD
                with f.loop("offset", 0, section.job_words * WORD, WORD) as offset:
                    (job + offset).store((source + offset).load(I64))
                with f.loop("growth", 0, section.growths) as index:
                    growth = GROWTH.at(table + (section.growths_at * WORD + index * GROWTH.bytes))
                    grown = (rows + growth.unit - 1) // growth.unit * growth.factor
                    (job + growth.place * WORD).store(grown.at_most(growth.most))
                run_and_leave(services, job, call)
        f.leave(f.constant(I32, errno.ERANGE))
