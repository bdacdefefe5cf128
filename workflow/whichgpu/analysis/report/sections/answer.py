"""The opening: what to pick for each job, in sentences."""

from whichgpu.analysis.report import words
from whichgpu.analysis.report.markup import Inline, Markup, code, span, strong, tag
from whichgpu.analysis.report.page import Part
from whichgpu.analysis.report.view import JobAnswers, View
from whichgpu.analysis.rows import Answer, Choice


def introduction(view: View) -> Part:
    part = Part()
    for paragraph in (view.config.report.introduction or "").split("\n\n"):
        part.say(paragraph)
    return part


def answer(view: View) -> Part:
    part = Part()
    jobs = view.jobs("full")
    _whose_figures(part, view, {each.basis for job in jobs for each in job.answers})
    for job in jobs:
        _job(part, view, job)
    unranked = {row.job for row in view.at("full") if row.basis == "own" and row.job in view.config.jobs}
    for name in sorted(unranked - {job.lead.job for job in jobs}):
        part.heading(view.config.jobs[name].title)
        part.say("No machine has a complete, current measurement of this job.")
    if failed := sum(row.status != "ok" for row in view.rows):
        part.say(
            span(f"{words.count(failed, 'run')} gave no figure to rank.", "bad"),
            Markup(" [See why](#failures)."),
        )
    return part


def _whose_figures(part: Part, view: View, bases: set[str]) -> None:
    smoke = any(row.basis == "own" and row.status == "ok" for row in view.at("smoke"))
    if not any(row.origin == "measured" for row in view.rows):
        part.say("Nothing has been measured yet. Run ", code("whichgpu run"), " on a machine with a GPU.")
    elif smoke and "own" not in bases:
        part.say(
            "Your own runs were ",
            Markup("[smoke runs](#smoke)"),
            ": they show that the pipeline works, and say nothing about GPUs.",
        )
    if "shipped" in bases:
        part.note("These answers rest on the GPU measurements that ship with whichgpu.")
    if "published" in bases:
        part.note("An answer marked ", tag("published"), " rests on other people's figures, not on ours.")


def _job(part: Part, view: View, job: JobAnswers) -> None:
    lead = job.lead
    part.heading([job.title, *([" ", tag("published")] if lead.basis == "published" else [])])
    part.say(strong(headline(view, lead)), " ", " ".join(filter(None, _reasons(view, lead))))
    if job.others or lead.case != job.title:
        part.note(f"That is with {lead.case}. ", *(_other_case(view, lead, each) for each in job.others))
    if lead.notes:
        part.note(" ".join(lead.notes))


def headline(view: View, answer: Answer) -> str:
    best, ties = _pick(answer)
    if len(answer.choices) == 1:
        return f"{view.named(best)} {_takes(view, best)}."
    if ties:
        names = words.listing([view.named(choice) for choice in (best, *ties)])
        return f"Too close to call on {'cost' if answer.cheapest else 'time'}: {names}."
    if answer.cheapest is None:
        return f"{view.named(best)} is fastest: {_outcome(view, best)}."
    if not answer.savings:
        return f"{view.named(best)} {_takes(view, best)}, and no other machine has a price to compare."
    return f"Pick {view.named(best)}: {_outcome(view, best)}."


def _pick(answer: Answer) -> tuple[Choice, list[Choice]]:
    if answer.cheapest:
        return answer.cheapest, answer.cheapest_ties
    return answer.fastest, answer.fastest_ties


def _takes(view: View, choice: Choice) -> str:
    return f"{'runs at' if choice.hours is None else 'takes'} {_outcome(view, choice)}"


def _outcome(view: View, choice: Choice) -> str:
    if choice.hours is None:
        return words.rate(choice.rate, view.by_key[choice.key].unit)
    time = words.duration(choice.hours)
    return time if choice.cost is None else f"{time} for {words.money(choice.cost, choice.currency or '')}"


def _reasons(view: View, answer: Answer) -> list[str]:
    best, ties = _pick(answer)
    if len(answer.choices) == 1:
        alone = "It is the only machine in the ranking" + (
            ", and has no price." if best.price_per_hour is None else "."
        )
        return [alone, _deadline(view, answer)]
    said = [f"{view.named(best)} {_takes(view, best)}."] if ties else []
    if answer.cheapest is None:
        other = answer.choices[1]
        said.append(f"{view.named(other)} {_takes(view, other)}. There is no cost to rank them by.")
    elif answer.savings:
        saving = answer.savings[0]
        other, currency = saving.against, best.currency or ""
        said.append(
            f"{view.named(other)} {_takes(view, other)}, and would be cheaper below "
            f"{words.price(saving.break_even_per_hour, currency)} an hour "
            f"(it is {words.price(other.price_per_hour, currency)})."
        )
    return [*said, _fastest(view, answer), _deadline(view, answer)]


def _fastest(view: View, answer: Answer) -> str:
    fastest, cheapest = answer.fastest, answer.cheapest
    if cheapest is None:
        return ""
    if answer.fastest_ties:
        names = words.listing([view.named(choice) for choice in (fastest, *answer.fastest_ties)])
        both = len(answer.choices) == 2
        return (
            "On time they are too close to call." if both else f"The fastest are {names}, too close to call."
        )
    if fastest.key == cheapest.key:
        return f"{view.named(fastest)} is {'the' if answer.cheapest_ties else 'also the'} fastest."
    told = answer.savings and fastest.key == answer.savings[0].against.key
    return f"The fastest is {view.named(fastest)}{'' if told else f': {_outcome(view, fastest)}'}."


def _deadline(view: View, answer: Answer) -> str:
    if answer.deadline_hours is None:
        return ""
    deadline, choice = f"the deadline of {answer.deadline_hours:g}{words.NO_BREAK}h", answer.within_deadline
    if choice is not None:
        return f"The cheapest within {deadline} is {view.named(choice)}: {_outcome(view, choice)}."
    return f"No machine with a price meets {deadline}." if answer.cheapest else ""


def _other_case(view: View, lead: Answer, other: Answer) -> Inline:
    best, ties = _pick(other)
    who = "" if best.key == _pick(lead)[0].key else f"{view.named(best)} "
    if ties:
        return f"With {other.case} it is too close to call; {who}{_takes(view, best)}. "
    same = view.named(best) == view.named(_pick(lead)[0])
    return [
        f"With {other.case}",
        [" ", tag("published")] if other.basis == "published" != lead.basis else "",
        f", {'it' if same else f'the pick is {who}and it'} {_takes(view, best)}. ",
    ]
