"""A study: every table and answer that the report and `whichgpu compare` show."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from whichgpu.analysis.rows import Answer, Gap
from whichgpu.config import Config
from whichgpu.records import HealthRecord, Record


@dataclass
class Study:
    """The tables' columns are the fields of the classes in `rows`. Text in them is raw: escape it."""

    config: Config
    results: pd.DataFrame
    """`Figure`, `Price`, and these columns, in the order of the ranking:

    rate_low, rate_high, hours, hours_low, hours_high, cost, cost_low, cost_high (the work alone),
    startup_s, startup_cost (set-up and compiling, cold), total_hours, total_cost (both together),
    cost_per_billion (units), kwh, kwh_low, kwh_high, joules_per_unit, list_cost, billing_units,
    speedup, efficiency (against the same machine on one GPU), recommended (it takes part in a
    recommendation), rank (within its answer), frontier (no choice in its answer is both cheaper and faster).
    """
    history: pd.DataFrame
    """`PastSet`."""
    splits: pd.DataFrame
    """`SplitPart`."""
    projections: pd.DataFrame
    """`Projection`. Each is also a row of `results`."""
    offers: pd.DataFrame
    """provider, gpu, gpus, price_per_hour, spot_price_per_hour, currency, date, source, exchange_rate, old."""
    fits: pd.DataFrame
    """`Fit`."""
    answers: list[Answer]
    """Full scale first, then in the config's order of cases; within a case own, shipped, published."""
    gaps: list[Gap]
    records: dict[str, list[Record]]
    """For each measured key, the set that is shown, failed attempts included."""
    health: list[HealthRecord]
    """Oldest first."""
    has_own: bool
    """The user has full-scale figures, so the shipped ones are only a comparison."""
    skipped: dict[Path, str]
    """Files that were left out, each with the reason."""
    warnings: list[str]

    @property
    def recommendations(self) -> list[Answer]:
        """What to act on: full scale, the best basis, and files before synthetic input."""
        return [a for a in self.answers if a.scale == "full" and a.recommended and not a.superseded_by]
