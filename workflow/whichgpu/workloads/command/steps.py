"""Reads step times from a program's output, however it is cut into pieces and whichever ranks print it."""

import codecs
import math
import re
from dataclasses import dataclass, field

from whichgpu.workloads.command.parameters import TimeUnit

MAX_LINE = 2**16
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+\.\d*")


class Lines:
    """Cuts bytes into lines at \\n and at the \\r of a progress bar."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._rest = ""

    def feed(self, data: bytes) -> list[str]:
        """The lines that `data` completes. Empty data means the end, and completes the last."""
        text = self._rest + self._decoder.decode(data) + ("" if data else "\n")
        *lines, rest = re.split(r"[\r\n]", text)
        self._rest = rest if len(rest) < MAX_LINE else rest[:MAX_LINE] + " "
        return [plain for line in lines if (plain := COLOUR.sub("", line[:MAX_LINE])).strip()]


class NotATime(ValueError):
    """The pattern caught something that is no time."""


@dataclass
class Steps:
    """The steps seen so far."""

    pattern: re.Pattern[str]
    unit: TimeUnit
    warmup: int
    ranks: int
    seconds: list[float] = field(default_factory=list)
    """Of each step after the warm-up; the slowest rank's, where several print it."""
    total_s: float = 0
    matches: int = 0
    loss_finite: bool = True
    _skipped: set[str] = field(default_factory=set)
    _seen: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each step number: its place in `seconds`, and how many lines have shown it."""

    def read(self, line: str) -> None:
        # Ranks that write at once can leave two steps on one line.
        for match in self.pattern.finditer(line):
            groups = match.groupdict()
            if (time := groups.get("time", match[1])) is not None:
                self.matches += 1
                self._add(groups.get("step") or f"#{self.matches}", self._to_seconds(time))
            if re.search("nan|inf", groups.get("loss") or "", re.I):
                self.loss_finite = False

    def _to_seconds(self, text: str) -> float:
        try:
            # A comma alone may be a decimal one, so it is read only beside a decimal point.
            value = float(text.replace(",", "") if THOUSANDS.fullmatch(text) else text)
            seconds = 1 / value if self.unit == "per_s" else value * SECONDS[self.unit]
        except (ValueError, ZeroDivisionError):
            raise NotATime from None
        if not (math.isfinite(seconds) and seconds >= 0):
            raise NotATime
        return seconds

    def _add(self, number: str, seconds: float) -> None:
        if number in self._skipped or len(self._skipped) < self.warmup:
            self._skipped.add(number)
            return
        place, lines = self._seen.get(number, (-1, 0))
        # A number that comes back after every rank has shown it is a new epoch's, unless it is a redraw.
        if not lines or (lines >= self.ranks and place != len(self.seconds) - 1):
            place, lines = len(self.seconds), 0
            self.seconds.append(0)
        self._seen[number] = place, lines + 1
        self.total_s += max(0, seconds - self.seconds[place])
        self.seconds[place] = max(self.seconds[place], seconds)
