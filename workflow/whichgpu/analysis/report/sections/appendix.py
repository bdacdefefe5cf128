"""What fits in memory, the history of reruns, and where the figures come from."""

from whichgpu.analysis.report import words
from whichgpu.analysis.report.markup import span
from whichgpu.analysis.report.page import Part
from whichgpu.analysis.report.view import Row, View, grouped, rows_of
from whichgpu.machine.privacy import scrub


def fit(view: View) -> Part:
    part = Part()
    fits = rows_of(view.study.fits)
    measured = {row.gpu for row in view.rows if row.origin == "measured"}
    fits = [each for each in fits if each.gpu in measured] or fits
    # Variants with the same memory give the same answers, so they share a column.
    sizes = dict(sorted(grouped(fits, lambda each: each.card_gb).items()))
    columns = {size: each[0].gpu for size, each in sizes.items()}
    models = grouped(fits, lambda each: (each.model.startswith("nanochat"), each.use))
    for (nanochat, use), each in sorted(models.items()):
        title = f"{'nanochat' if nanochat else 'Large models'}, {use}: cards needed"
        with part.fold(title, nanochat or use != "inference"):
            if not nanochat and use == "inference":
                part.caption(title)
            _cards_needed(part, view, each, columns)
    if fits:
        names = {
            size: words.listing([view.gpu_name(gpu) for gpu in dict.fromkeys(f.gpu for f in each)])
            for size, each in sizes.items()
        }
        _transfers(part, view, fits)
        part.note(
            "Cards: ",
            "; ".join(f"{words.quantity(size, 'GB')} is {name}" for size, name in names.items()),
            ".",
        )
    return part


def _cards_needed(part: Part, view: View, fits: list[Row], columns: dict[float, str]) -> None:
    lines = []
    for (model, bits, method), each in grouped(fits, lambda one: (one.model, one.bits, one.method)).items():
        cards = {one.gpu: _cards(one) for one in each}
        lines.append(
            [
                model,
                f"{bits}",
                words.quantity(each[0].memory_gb, "GB"),
                *(cards.get(gpu, "") for gpu in columns.values()),
                method,
            ]
        )
    methods = dict.fromkeys(line[-1] for line in lines)
    header = [
        "Model",
        "Bits",
        "Needs",
        *(f"Cards of {words.quantity(size, 'GB')}" for size in columns),
        "Holding",
    ]
    if len(methods) == 1:
        lines = [[*line[:-1], ""] for line in lines]
    part.table(header, lines, "lrr" + "r" * len(columns) + "w")
    if len(methods) == 1:
        part.note(words.sentence(f"The memory holds {next(iter(methods))}"))


def _cards(fit: Row) -> str:
    if fit.cards is None:
        return "too large"
    smaller = f" (1 at batch {fit.device_batch:.0f})" if fit.cards > 1 and fit.device_batch else ""
    return f"{fit.cards:.0f}{smaller}"


def _transfers(part: Part, view: View, fits: list[Row]) -> None:
    split = [each for each in fits if each.transfer_gb]
    if not split:
        return
    with part.fold(
        "What the transfers between cards cost, for one pass over the tokens", on_paper=len(split) <= 40
    ):
        part.table(
            ["Model", "Use", "Bits", "Split over", "Moved", "Over NVLink", "Over PCIe"],
            (
                [
                    each.model,
                    each.use,
                    f"{each.bits}",
                    f"{each.cards:.0f} × {view.gpu_name(each.gpu)}",
                    words.quantity(each.transfer_gb, "GB"),
                    words.quantity(each.nvlink_ms, "ms"),
                    words.quantity(each.pcie_ms, "ms"),
                ]
                for each in split
            ),
            "llrlrrr",
        )


def history(view: View) -> Part:
    part = Part()
    sets = grouped(rows_of(view.study.history), lambda each: each.key)
    rerun = [past for each in sets.values() if len(each) > 1 or each[0].role == "retracted" for past in each]
    if sets and not rerun:
        part.say("Nothing has been rerun: each figure comes from its first set of repeats.")
    if not rerun:
        return part
    part.say("A rerun adds a set of repeats. The newest complete set is used, and the older ones are kept.")
    with part.fold(f"All {len(rerun)} sets of the runs that were repeated", len(rerun) > 10):
        part.table(
            ["Case", "Machine", "Set", "Date", "Rate", "95% interval", "Standing"],
            (
                [
                    past.case + " (smoke)" * (past.scale == "smoke"),
                    view.tagged(past) if past.key in view.by_key else past.label,
                    f"{past.set_number}",
                    past.date,
                    words.rate(past.rate, past.unit) if past.rate else span(words.status(past.status), "bad"),
                    words.margin(past.rate, past.rate_low, past.rate_high),
                    f"{past.role}: {past.reason}" if past.reason else past.role,
                ]
                for past in rerun
            ),
            "llrlrrw",
        )
    return part


def threshold(view: View) -> Part:
    part = Part()
    part.say(
        "Two machines are too close to call when the Welch interval of their ratio includes 1, or when they "
        f"differ by under {view.config.report.too_close_percent:g}% with fewer than three cards behind either."
    )
    return part


def published(view: View) -> Part:
    part = Part()
    rows = [row for row in view.rows if row.origin == "published"]
    part.table(
        ["Case", "Machine", "A step", "Whole job", "Cost", "Notes"],
        (
            [
                row.case,
                view.tagged(row),
                words.quantity(row.step_ms, "ms", 4 if (row.step_ms or 0) >= 1000 else 3),
                words.duration(row.hours),
                words.money(row.cost, row.currency),
                row.notes or "",
            ]
            for row in rows
        ),
        "llrrrw",
    )
    sources = grouped(rows, lambda row: row.source)
    part.note(
        *(
            f"{words.listing(list(dict.fromkeys(r.case for r in each)))}: {words.sentence(source)} "
            for source, each in sources.items()
        )
    )
    return part


def left_out(view: View) -> Part:
    part = Part()
    # The name alone: a whole path may tell the author's user name.
    part.bullets(
        (words.sentence(f"{path.name} was left out: {why}") for path, why in view.study.skipped.items()), 6
    )
    part.bullets((words.sentence(scrub(each)) for each in view.study.warnings), 6)
    return part


def provenance(view: View) -> Part:
    part = Part()
    codes = (record.code for each in view.study.records.values() for record in each)
    versions = sorted(
        {
            code.version
            + (f" at commit {code.commit[:7]}" if code.commit else "")
            + " with local changes" * bool(code.dirty)
            for code in codes
        }
    )
    if versions:
        part.say(f"These figures were measured by whichgpu {words.listing(versions)}.")
    return part


def downloads(files: dict[str, str]) -> Part:
    """`files` gives the title of each file that lies beside the page. Their names are our own."""
    part = Part()
    links = ", ".join(f"[{title}]({name})" for name, title in files.items())
    if links:
        part.blocks.append(f"::: screen\nDownload: {links}.\n:::")
    return part


def byline(view: View) -> str:
    records = [record for each in view.study.records.values() for record in each]
    days = sorted({f"{record.created:%Y-%m-%d}" for record in records})
    facts = [view.config.report.author]
    if records:
        when = f"on {days[0]}" if len(days) == 1 else f"from {days[0]} to {days[-1]}"
        facts.append(f"{words.count(len({record.machine for record in records}), 'machine')} measured {when}")
    return " · ".join(filter(None, facts))
