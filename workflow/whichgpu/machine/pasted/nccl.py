"""Reads the output of nccl-tests, in its old and new layouts and behind the prefixes of mpirun and srun."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from whichgpu.machine.pasted import MAX_GPUS, Unreadable

_PREFIX = re.compile(r"(?:\[\d+,\d+\]<stdout>:|\d+:\s)\s*")
_HEADER = re.compile(r"#?\s*size\s+count\s+type\s.*busbw")
_ROW = re.compile(r"\d{1,15}\s+\d{1,15}\s+(?:u?int|half|b?float|double|f8)")
_RANK = re.compile(r"#?\s*Rank\s+(\d{1,6}) .{0,60}? on\s+(\S+) device\s+\d+ \[[^\]]*\] (.{1,100})")
_TEST = re.compile(r"\b([a-z_]{1,30})_perf\b")
_END = re.compile(r"Out of bounds values\s*:\s*(\d+) [A-Z]")
_TYPE_BYTES = {"half": 2, "float": 4, "double": 8, "f8e4m3": 1, "f8e5m2": 1}
_REDUCTIONS = ("sum", "prod", "min", "max", "avg", "mulsum")


class Row(NamedTuple):
    """The out-of-place columns."""

    size_bytes: int
    time_us: float
    bus_gb_s: float


@dataclass(frozen=True)
class Run:
    operation: str
    rows: list[Row]
    correct: bool | None
    ranks: int | None
    nodes: int | None
    names: list[str]
    """The GPUs that it used on its first node."""
    transports: list[str]


def transports(log: str) -> list[str]:
    """What NCCL's own log says that it connected through."""
    found = set(re.findall(r" via (P2P|SHM|NET)\b", log))
    return sorted(found | {"NVLS"} if re.search(r"NVLS comm |\b[1-9]\d? nvls channels", log) else found)


def read_runs(lines: list[str]) -> list[Run]:
    lines = [line[match.end() :] if (match := _PREFIX.match(line)) else line for line in lines]
    ends = [number + 1 for number, line in enumerate(lines) if _END.search(line)]
    if any(_HEADER.match(line) or _RANK.match(line) for line in lines[ends[-1] if ends else 0 :]):
        raise Unreadable(
            "is cut off, or the test hung: nccl-tests' closing line, 'Out of bounds', is missing"
        )
    return [_run(lines[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


def _run(lines: list[str]) -> Run:
    headers = [line.lstrip("#").split() for line in lines if _HEADER.match(line)]
    table = [line.split() for line in lines if _ROW.match(line)]
    if len(headers) != 1 or not table or not {"time", "algbw", "busbw"} <= set(headers[0]):
        raise Unreadable("is cut off: nccl-tests' table, or its header, is missing")
    columns = headers[0]
    if damaged := [cells for cells in table if len(cells) != len(columns)]:
        raise Unreadable(f"is damaged: nccl-tests' row for size {damaged[0][0]} does not fit its header")
    # Out-of-place comes first, so the first column of each name is the one to keep.
    named = [dict(zip(reversed(columns), reversed(cells), strict=True)) for cells in table]
    rows = [Row(int(row["size"]), _number(row, "time"), _number(row, "busbw")) for row in named]
    largest = max(named, key=lambda row: int(row["size"]))
    operation = _operation(lines, largest)
    placed = {int(match[1]): (match[2], match[3]) for line in lines if (match := _RANK.match(line))}
    hosts = [host for host, _ in placed.values()]
    if sorted(placed) != list(range(len(placed))):
        raise Unreadable("is cut off: some of nccl-tests' ranks are missing from its list of devices")
    checked = any(row.get("#wrong", row.get("error", "N/A")) != "N/A" for row in named)
    end = _END.search(lines[-1])
    return Run(
        operation=operation,
        rows=rows,
        correct=False if end and end[1] != "0" else checked or None,
        ranks=len(placed) or (_ranks_of_all_reduce(largest) if operation == "all_reduce" else None),
        nodes=len(set(hosts)) or None,
        names=[name for host, name in placed.values() if host == hosts[0]][:MAX_GPUS],
        transports=transports("\n".join(lines)),
    )


def _number(row: dict[str, str], column: str) -> float:
    if not re.fullmatch(r"\d{1,12}(?:\.\d+)?(?:e[+-]?\d\d?)?", row[column]):
        raise Unreadable(f"is damaged: the {column} of nccl-tests' row for size {row['size']} is no number")
    return float(row[column])


def _operation(lines: list[str], row: dict[str, str]) -> str:
    """By the test's name if it shows. Else only the two reductions with no root can be told by their rows."""
    names = [match[1] for line in lines if "concluded" not in line and (match := _TEST.search(line))]
    if names:
        return names[-1]
    bits = re.search(r"\d{1,2}$", row["type"])
    type_bytes = _TYPE_BYTES.get(row["type"]) or (int(bits[0]) // 8 if bits else 0)
    if row.get("redop") in _REDUCTIONS and row.get("root", "-1") == "-1" and type_bytes:
        return "all_reduce" if int(row["count"]) * type_bytes == int(row["size"]) else "reduce_scatter"
    raise Unreadable("is from nccl-tests, but does not say which test. Add the command line that made it")


def _ranks_of_all_reduce(row: dict[str, str]) -> int | None:
    """Bus bandwidth is 2(n - 1)/n of the algorithm's. Rounding must leave only one n that fits."""
    algorithm, bus = _number(row, "algbw"), _number(row, "busbw")
    fitting = [n for n in range(1, 4097) if abs(algorithm * 2 * (n - 1) / n - bus) <= 0.016]
    return fitting[0] if len(fitting) == 1 else None
