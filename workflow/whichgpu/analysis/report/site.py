"""Builds the page, and the site that is published."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from whichgpu import machine_prices, store
from whichgpu.analysis.report import plots
from whichgpu.analysis.report.markup import escape
from whichgpu.analysis.report.page import Part
from whichgpu.analysis.report.render import render, replacing
from whichgpu.analysis.report.sections import answer, appendix, costs, machines, scaling, widget, workloads
from whichgpu.analysis.report.view import View
from whichgpu.analysis.study import Study
from whichgpu.analysis.tables import write_tables
from whichgpu.bundled import ROOT
from whichgpu.errors import UserError
from whichgpu.records import HealthRecord, Record

# report/index.qmd includes each of these as computed/NAME.md.
PARTS: dict[str, Callable[[View], Part]] = {
    "introduction": answer.introduction,
    "answer": answer.answer,
    "costs": costs.costs,
    "widget": widget.widget,
    "workloads": workloads.workloads,
    "failures": workloads.failures,
    "scaling": scaling.scaling,
    "split": scaling.split,
    "specification": machines.specification,
    "fingerprints": machines.fingerprints,
    "health": machines.health,
    "fit": appendix.fit,
    "smoke": scaling.smoke,
    "history": appendix.history,
    "threshold": appendix.threshold,
    "offers": costs.offers,
    "published": appendix.published,
    "left_out": appendix.left_out,
    "provenance": appendix.provenance,
}


def compose(view: View) -> dict[str, Part]:
    with plots.style():
        return {name: write(view) for name, write in PARTS.items()}


def build_report(study: Study, results: Path) -> Path:
    """Write the page and its figures, and return the page's path."""
    site = results / "build" / "site"
    with _building(site) as folder:
        _render(study, folder, {})
    return site / "index.html"


def build_publication(study: Study, results: Path) -> Path:
    """Write a folder that any static web server can serve, and return it."""
    site = results / "build" / "publish"
    with _building(site) as folder:
        write_tables(study.tables(), folder / "tables")
        _copy_records(study, results, folder)
        downloads = {"report.pdf": "this report as a PDF", "records.zip": "the records"}
        _render(study, folder, downloads | {f"tables/{name}.csv": f"{name}.csv" for name in study.tables()})
        # Without it, GitHub Pages runs Jekyll over the files.
        (folder / ".nojekyll").touch()
    return site


def _copy_records(study: Study, results: Path, folder: Path) -> None:
    """Laid out as a results folder, and again as one file, since a static server lists no folders."""
    contents = store.load(results)
    hidden = frozenset() if study.config.report.comparison else store.shipped_ids()
    records: list[Record | HealthRecord] = [*contents.records, *contents.health]
    files = {
        store.record_path(folder, each): store.serialise(each) for each in records if each.id not in hidden
    }
    for price in machine_prices.load(results).prices:
        files[machine_prices.price_path(folder, price)] = machine_prices.serialise(price)
    with zipfile.ZipFile(folder / "records.zip", "w") as archive:
        for path, data in sorted(files.items()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            # ZipInfo has a fixed date, so the same records give the same bytes.
            archive.writestr(zipfile.ZipInfo(path.relative_to(folder).as_posix()), data, zipfile.ZIP_DEFLATED)


@contextmanager
def _building(site: Path) -> Iterator[Path]:
    try:
        with replacing(site) as folder:
            yield folder
    except OSError as error:
        raise UserError(f"Could not write {site}: {error.strerror or error}.") from error


def _render(study: Study, folder: Path, downloads: dict[str, str]) -> None:
    view = View(study)
    parts = compose(view) | {"downloads": appendix.downloads(downloads)}
    with tempfile.TemporaryDirectory(prefix="whichgpu-report-") as scratch:
        sources = Path(scratch, "report")
        _write_sources(sources, view, parts)
        shutil.copytree(sources / "figures", folder / "figures")
        shutil.copyfile(render(sources, "html", "index.html"), folder / "index.html")
        if "report.pdf" in downloads:
            shutil.copyfile(render(sources, "typst", "index.pdf"), folder / "report.pdf")


def _write_sources(sources: Path, view: View, parts: dict[str, Part]) -> None:
    for name in ("computed", "figures"):
        (sources / name).mkdir(parents=True)
    # File by file, so that the copy is writable even where the package is not.
    for path in (ROOT / "report").iterdir():
        if path.is_file():
            shutil.copyfile(path, sources / path.name)
    for name, part in parts.items():
        (sources / "computed" / f"{name}.md").write_text(part.markdown, encoding="utf-8")
        for panel in part.figures:
            (sources / "figures" / f"{panel.name}.svg").write_bytes(panel.svg)
            (sources / "figures" / f"{panel.name}.csv").write_bytes(panel.csv)
    metadata = {
        "heading": escape(view.config.report.title).strip(),
        "byline": escape(appendix.byline(view)).strip(),
        "has": {name: bool(part.blocks) for name, part in parts.items()},
    }
    # JSON is YAML.
    (sources / "_metadata.yml").write_text(json.dumps(metadata, ensure_ascii=False), encoding="utf-8")
