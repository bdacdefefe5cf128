"""What each job costs: the frontier, the ranking and where a saving comes from."""

from whichgpu.analysis.report import words
from whichgpu.analysis.report.figures.frontier import cost_against_time
from whichgpu.analysis.report.markup import Inline
from whichgpu.analysis.report.page import Part
from whichgpu.analysis.report.view import Row, View, rows_of
from whichgpu.analysis.rows import Answer

SHOWN_ROWS = 6
PRICE_KINDS = {
    "machine": "this machine",
    "billing": "Slurm billing",
    "list": "list",
    "spot": "spot",
    "implied": "implied by the stated cost",
}


def costs(view: View) -> Part:
    part = Part()
    for job in view.jobs("full"):
        part.heading(job.title)
        _case(part, view, job.lead)
        if job.others:
            with part.fold(f"The same with {words.listing([each.case for each in job.others])}"):
                part.panels([panel for each in job.others if (panel := cost_against_time(view, each))])
                for each in job.others:
                    part.caption(each.case)
                    ranking(part, view, each)
                    part.note(" ".join(note for note in each.notes if note not in job.lead.notes))
    return part


def _case(part: Part, view: View, answer: Answer) -> None:
    if panel := cost_against_time(view, answer):
        part.panels([panel])
    part.caption(answer.case)
    ranking(part, view, answer)
    part.say(_saving(view, answer))


def ranking(part: Part, view: View, answer: Answer) -> None:
    """The best choices, then, folded, the rest and the figures that are only there to compare."""
    rows = [view.by_key[choice.key] for choice in answer.choices]
    ranked = {row.key for row in rows}
    beside = [
        row
        for row in view.at(answer.scale)
        if row.case == answer.case and row.status == "ok" and row.key not in ranked
    ]
    shown = len(rows) if len(rows) <= SHOWN_ROWS + 2 else SHOWN_ROWS
    _table(part, view, rows[:shown])
    if rows[shown:]:
        with part.fold(f"{len(rows) - shown} more in the ranking", on_paper=False):
            _table(part, view, rows[shown:])
    if beside:
        kinds = words.listing(list(dict.fromkeys(view.mark(row) or "measured" for row in beside)))
        with part.fold(
            f"{words.capitalised(kinds)} figures, outside the ranking", on_paper=len(beside) <= 12
        ):
            _table(part, view, beside)


def _table(part: Part, view: View, rows: list[Row]) -> None:
    part.table(
        ["Machine", "Cost", "Time", "95% interval", "Energy", "Set-up and compiling", "Price an hour"],
        (
            [
                view.tagged(row),
                words.money(row.cost, row.currency),
                words.duration(row.hours),
                words.margin(row.hours, row.hours_low, row.hours_high),
                words.quantity(row.kwh, "kWh"),
                _startup(row),
                _price(row),
            ]
            for row in rows
        ),
        "lrrrrrl",
    )


def _startup(row: Row) -> str:
    if row.startup_s is None:
        return words.MISSING
    time = words.duration(row.startup_s / 3600)
    return time if row.startup_cost is None else f"{time}, {words.money(row.startup_cost, row.currency)}"


def _price(row: Row) -> Inline:
    if row.price_per_hour is None:
        return words.MISSING
    source = PRICE_KINDS[row.price_kind]
    if row.price_kind in ("list", "spot") and row.provider:
        source = f"{row.provider}, {source}"
    paid = f" for {row.paid_gpus:.0f} GPUs" if row.paid_gpus and row.paid_gpus != row.gpus else ""
    return f"{words.price(row.price_per_hour, row.currency)}{paid} ({source}{', old' * bool(row.price_old)})"


def _saving(view: View, answer: Answer) -> str:
    if answer.cheapest is None or not answer.savings:
        return ""
    saving, currency = answer.savings[0], answer.cheapest.currency or ""

    def effect(amount: float) -> str:
        if abs(amount) <= 1e-9 * abs(answer.cheapest.cost if answer.cheapest and answer.cheapest.cost else 0):
            return "makes no difference"
        return f"{'saves' if amount > 0 else 'loses'} {words.money(abs(amount), currency)}"

    close = ", which is too close to call" * any(
        tie.key == saving.against.key for tie in answer.cheapest_ties
    )
    return (
        f"{view.named(answer.cheapest)} saves {words.money(saving.total, currency)} against "
        f"{view.named(saving.against)}{close}: its hardware {effect(saving.hardware)} and its price "
        f"{effect(saving.price)}."
    )


def offers(view: View) -> Part:
    """The price list, as far as it concerns the GPUs in this report."""
    part = Part()
    variants = {row.gpu for row in view.rows if row.origin == "measured"}
    rows = [offer for offer in rows_of(view.study.offers) if offer.gpu in variants]
    if not rows:
        return part
    with part.fold(f"The {words.count(len(rows), 'listed offer')} for these GPUs"):
        part.table(
            ["Provider", "Offer", "An hour", "Spot", "Exchange rate", "Date", "Source"],
            (
                [
                    offer.provider or "",
                    f"{offer.gpus} × {view.gpu_name(offer.gpu)}",
                    words.price(offer.price_per_hour, offer.currency),
                    words.price(offer.spot_price_per_hour, offer.currency),
                    f"{offer.exchange_rate:g}" if offer.exchange_rate not in (None, 1) else "",
                    f"{offer.date or 'undated'}{' (old)' * bool(offer.old)}",
                    offer.source or "",
                ]
                for offer in rows[:200]
            ),
            "llrrrlw",
        )
        if len(rows) > 200:
            part.note("These are the first 200. The table offers.csv has them all.")
    return part
