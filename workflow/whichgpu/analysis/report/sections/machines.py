"""The machines: what they are, how they meet their specification, their health, and why a run was slow."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from whichgpu.analysis.readings import card_hashes
from whichgpu.analysis.report import words
from whichgpu.analysis.report.figures import machines as draw
from whichgpu.analysis.report.markup import Inline, span, strong, tag
from whichgpu.analysis.report.page import Part
from whichgpu.analysis.report.view import Row, View, grouped, natural
from whichgpu.health.model import SPECIFIED_RATES, Finding
from whichgpu.machine.model import Fingerprint
from whichgpu.records import Envelope, HealthRecord
from whichgpu.store import shipped_ids

LEADING_RATES = ("bf16_tflops", "memory_gb_s")
FEW_MACHINES = 8


def _cards(fingerprint: Fingerprint) -> frozenset[str]:
    return frozenset(gpu.uuid_hash for gpu in fingerprint.gpus if gpu.uuid_hash)


def _checks(view: View) -> list[HealthRecord]:
    """The latest check of each set of cards."""
    latest = {(check.machine, _cards(check.fingerprint)): check for check in view.study.health}
    return sorted(
        (check for check in latest.values() if check.fingerprint.gpus),
        key=lambda check: natural(check.machine),
    )


def _machines(view: View) -> list[Envelope]:
    """For each machine and variant, the newest of the records that saw most of its GPUs."""
    records: list[Envelope] = [
        record for each in view.study.records.values() for record in each if record.status == "ok"
    ]
    seen = grouped(
        [*records, *view.study.health], lambda record: (record.machine, _variants(view, record.fingerprint))
    )
    return [
        max(seen[key], key=lambda record: (len(record.fingerprint.gpus), record.created))
        for key in sorted(seen, key=lambda key: natural(key[0]))
    ]


def _variants(view: View, fingerprint: Fingerprint) -> str:
    return " + ".join(
        sorted({view.gpu_name(gpu.variant or gpu.name or "unknown GPU") for gpu in fingerprint.gpus})
    )


def _gpus(view: View, fingerprint: Fingerprint) -> str:
    return f"{len(fingerprint.gpus)} × {_variants(view, fingerprint)}" if fingerprint.gpus else "none"


def _name(view: View, record: Envelope) -> Inline:
    return (
        [record.machine, " ", tag("shipped")]
        if view.has_own and record.id in shipped_ids()
        else record.machine
    )


def specification(view: View) -> Part:
    part = Part()
    panels = {
        name: draw.against_specification(view, name, rows)
        for name in SPECIFIED_RATES
        if (rows := list(_attained(view, name)))
    }
    leading = [name for name in LEADING_RATES if name in panels] or list(panels)
    part.panels([panels.pop(name) for name in leading])
    if panels:
        with part.fold(f"The {words.listing([SPECIFIED_RATES[name][0] for name in panels])}"):
            part.panels(list(panels.values()))
    return part


def _attained(view: View, name: str) -> Iterator[draw.Attained]:
    title, unit = SPECIFIED_RATES[name]
    probed = {
        (check.machine, _cards(check.fingerprint)): check
        for check in view.study.health
        if check.evidence.gpus
    }
    found = []
    for check in probed.values():
        variants = {gpu.index: gpu.variant for gpu in check.fingerprint.gpus}
        basis = "shipped" if check.id in shipped_ids() else "own"
        found += [
            (check.machine, variants.get(each.index) or "", basis, getattr(each, name))
            for each in check.evidence.gpus
        ]
    for (machine, gpu, basis), each in grouped(
        sorted(found, key=lambda one: natural(one[0])), lambda one: one[:3]
    ).items():
        values = [value for *_, value in each if value is not None]
        if values and (specified := getattr(view.catalogue.get(gpu), name, None)):
            yield draw.Attained(
                machine,
                gpu,
                basis,
                title,
                unit,
                specified,
                fmean(values),
                min(values),
                max(values),
                len(values),
            )


def health(view: View) -> Part:
    part = Part()
    checks = _checks(view)
    measured = [row for row in view.rows if row.origin == "measured" and row.rate and row.gpu]
    if not checks:
        part.say("No GPU in this report has had a health check." * bool(measured))
        return part
    worrying = [check for check in checks if check.verdict != "keep"]
    if len(checks) > FEW_MACHINES:
        part.say(f"{len(checks) - len(worrying)} of the {len(checks)} checks gave the verdict “keep”.")
    with part.fold("Every verdict", len(checks) > FEW_MACHINES):
        part.table(
            ["Machine", "Verdict", "Examined", "Date", "All-reduce", "Figures from these cards"],
            (_verdict(view, check, measured) for check in checks),
            "llllrr",
        )
    part.bullets(
        (
            [strong(check.machine), ", ", _severity(finding.severity), ": ", _finding(finding)]
            for check in worrying
            for finding in check.findings
            if finding.severity != "note"
        ),
        6,
    )
    notes = grouped(
        (
            (check.machine, _finding(each))
            for check in checks
            for each in check.findings
            if each.severity == "note"
        ),
        lambda pair: pair[1],
    )
    if notes:
        with part.fold("Notes that change no verdict", on_paper=len(notes) <= 12):
            part.bullets(
                f"{words.listing(list(dict.fromkeys(m for m, _ in each)))}: {text}"
                for text, each in notes.items()
            )
    if unchecked := sorted({row.machine for row in measured if row.verdict is None}):
        part.note(f"Figures from {words.listing(unchecked, 8)} include cards that no check examined.")
    return part


def _verdict(view: View, check: HealthRecord, measured: Sequence[Row]) -> list[Inline]:
    used = [card_hashes(view.study.records[row.key]) for row in measured if row.machine == check.machine]
    covered = sum(bool(cards) and cards <= _cards(check.fingerprint) for cards in used)
    return [
        _name(view, check),
        _severity(check.verdict),
        _gpus(view, check.fingerprint),
        f"{check.created:%Y-%m-%d}",
        words.quantity(check.evidence.bus_gb_s, "GB/s"),
        f"{covered} of {len(used)}" if used else "",
    ]


def _severity(word: str) -> Inline:
    return span(strong(word), "bad") if word in ("fix", "return") else word


def _finding(finding: Finding) -> str:
    normal = (
        finding.normal
        and f"Normal: {finding.normal.rstrip('.')}{f' ({finding.source})' if finding.source else ''}"
    )
    return " ".join(words.sentence(text) for text in (finding.message, normal, finding.advice) if text)


def fingerprints(view: View) -> Part:
    part = Part()
    machines = _machines(view)
    if not machines:
        return part
    with part.fold(f"The fingerprints of all {len(machines)} machines", len(machines) > FEW_MACHINES):
        part.table(
            ["Machine", "GPUs", "GPU memory", "Power limit", "PCIe", "Driver", "CPUs", "Host memory"],
            (
                [_name(view, each), _gpus(view, each.fingerprint), *_hardware(each.fingerprint)]
                for each in machines
            ),
            "llrrllrr",
        )
    with part.fold("Hosts and software"):
        part.table(
            ["Machine", "Processor, system and software"],
            ([_name(view, each), _software(view, each)] for each in machines),
            "lw",
        )
    notes = {
        each.machine: view.config.machines[each.machine].note
        for each in machines
        if each.machine in view.config.machines
    }
    part.bullets(([strong(name), ": ", note] for name, note in notes.items() if note), 6)
    _topologies(part, view, machines)
    return part


def _hardware(fingerprint: Fingerprint) -> list[str]:
    gpu, host = next(iter(fingerprint.gpus), None), fingerprint.host
    return [
        words.quantity(gpu.memory_gb if gpu else None, "GB"),
        words.quantity(gpu.power_limit_w if gpu else None, "W"),
        f"Gen {gpu.pcie_max_gen} ×{gpu.pcie_max_width}"
        if gpu and gpu.pcie_max_gen and gpu.pcie_max_width
        else "",
        fingerprint.driver or "",
        f"{host.cpus_usable:g}" if host.cpus_usable else "",
        words.quantity(host.memory_gb, "GB"),
    ]


def _software(view: View, record: Envelope) -> str:
    """Each kind of job has its own environment, so the versions come from all the machine's records."""
    host = record.fingerprint.host
    records = [
        record,
        *(one for each in view.study.records.values() for one in each if one.machine == record.machine),
    ]
    facts = [
        host.cpu_model,
        host.numa_nodes and words.count(host.numa_nodes, "NUMA node"),
        host.shm_gb and f"{words.quantity(host.shm_gb, 'GB')} of /dev/shm",
        host.virtual and "a virtual machine",
        host.kernel and f"Linux {host.kernel}",
        *sorted(
            {f"{name} {version}" for one in records for name, version in one.fingerprint.software.items()}
        ),
    ]
    return ", ".join(str(fact) for fact in facts if fact)


def _topologies(part: Part, view: View, machines: Sequence[Envelope]) -> None:
    """Machines that are wired alike share one heat map."""
    wired = grouped(
        (each for each in machines if each.fingerprint.links and len(each.fingerprint.gpus) > 1),
        lambda each: (
            tuple((link.a, link.b, link.kind) for link in each.fingerprint.links),
            tuple((gpu.index, gpu.numa_node) for gpu in each.fingerprint.gpus),
        ),
    )
    panels = [
        draw.topology(number, [one.machine for one in each], each[0].fingerprint)
        for number, each in enumerate(wired.values(), 1)
    ]
    part.panels(panels[:4])
    copied = [check for check in _checks(view) if any(path.copy_gb_s for path in check.evidence.peers)]
    more = [
        draw.peer_bandwidth(number, check.machine, check.evidence.peers)
        for number, check in enumerate(copied, 1)
    ]
    if more := panels[4:] + more:
        with part.fold("More links between GPUs, and their measured bandwidth", on_paper=len(more) <= 6):
            part.panels(more)
