"""The calls of one file, counted, and the lines that could not be read."""

from collections import Counter

from tilewright.formats.shape_lists.call import Call
from tilewright.problem.errors import InputError

MAX_CALLS = 100_000  # Distinct ones. Nothing else in a list takes memory.
REMEMBERED = 2**14  # Distinct lines that a reader need not parse again.
_MOST_FAULTS_SHOWN = 10

# By the form of line that told of the call. With several kinds of logging on, each tells of every call.
Counts = Counter[str | None]


class TooManyCallsError(Exception):
    """Not an InputError, which would count against one line."""


class Tally:
    def __init__(self) -> None:
        self.calls: dict[Call, Counts] = {}
        self.ignored_columns: dict[str, None] = {}
        self._faults: list[str] = []
        self._fault_count = 0

    def __bool__(self) -> bool:
        return bool(self.calls or self._faults)

    def counts_of(self, call: Call) -> Counts:
        if (counts := self.calls.get(call)) is None:
            if len(self.calls) == MAX_CALLS:
                raise TooManyCallsError
            counts = self.calls[call] = Counter()
        return counts

    def fault(self, place: str, error: InputError | str) -> None:
        self._fault_count += 1
        if self._fault_count <= _MOST_FAULTS_SHOWN:
            self._faults.append(f"{place} is left out: {str(error)[:300]}")

    @property
    def faults(self) -> list[str]:
        more = self._fault_count - len(self._faults)
        return self._faults + [f"{more:,} more lines are left out, since they cannot be read"] * bool(more)
