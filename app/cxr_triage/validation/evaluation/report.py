"""An evaluation as one HTML page that needs no other file."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from cxr_triage.imaging import data_url
from cxr_triage.inference.manifest import NORMAL, Manifest
from cxr_triage.triage.priority import Priority
from cxr_triage.triage.wording import NOTICE
from cxr_triage.validation.catalog.labels import is_disease, positive_classes, right_answers
from cxr_triage.validation.catalog.pixels import read_film
from cxr_triage.validation.evaluation import figures
from cxr_triage.validation.evaluation.markup import tag
from cxr_triage.validation.evaluation.plots import reliability_plot, roc_plot
from cxr_triage.validation.evaluation.readings import Reader, Reading, assessed
from cxr_triage.validation.evaluation.summary import Summary
from cxr_triage.validation.evaluation.tables import METHOD, Cell, Table, parts_of, tables_of

_ERRORS_SHOWN = 8


def report(summary: Summary, readings: Sequence[Reading], reader: Reader) -> str:
    title, (overall, confusion, *breakdowns) = f"{summary.model} {summary.version}", tables_of(summary)
    style = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
    viewport = tag("meta", name="viewport", content="width=device-width")
    head = tag("head", tag("meta", charset="utf-8"), viewport, tag("title", title), tag("style", style))
    plots = tag("div", *_plots(readings, reader.manifest), class_="gallery")
    refused: list[list[Cell]] = [[_name(r), r.record.label, r.refusal] for r in readings if r.refusal]
    body = tag(
        "body",
        tag("h1", title),
        tag("p", f"{summary.films} films of {summary.data}. {METHOD} {NOTICE}"),
        tag("div", _table(overall), tag("div", _shaded(confusion, summary), plots), class_="beside"),
        *map(_table, breakdowns),
        *_errors(readings, reader),
        *([_table(Table("Refused films", ["File", "Label", "Code"], refused))] if refused else []),
    )
    return "<!doctype html>\n" + tostring(tag("html", head, body, lang="en"), "unicode", method="html")


def _table(table: Table) -> Element:
    def cell(content: Cell) -> Element:
        value, *rest = parts_of(content)
        return tag("td", value, *([tag("small", ", ".join(rest))] if rest else []))

    head = tag("thead", tag("tr", *(tag("th", name) for name in table.header)))
    body = tag("tbody", *(tag("tr", *map(cell, row)) for row in table.rows))
    shape = "wide" if len(table.header) > 3 else "narrow"
    return tag("section", tag("h2", table.title), tag("table", head, body, class_=shape))


def _shaded(confusion: Table, summary: Summary) -> Element:
    """Right answers are blue and wrong ones orange, the deeper the greater their share of the row."""
    section = _table(confusion)
    for row, (label, answers) in zip(section.findall(".//tbody/tr"), summary.confusion.items(), strict=True):
        right = right_answers(label, tuple(answers))
        for cell, (answer, count) in zip(row[1:-1], answers.items(), strict=True):
            if right and count:
                colour, share = "0 114 178" if answer in right else "213 94 0", count / sum(answers.values())
                cell.set("style", f"background: rgb({colour} / {0.5 * share**0.5:.2f})")
    return section


def _plots(readings: Sequence[Reading], manifest: Manifest) -> list[Element]:
    classes = manifest.labels
    curves = {label: figures.finding_scores(readings, classes, label) for label in positive_classes(classes)}
    if manifest.thresholds:
        curves["urgency"] = figures.urgency_scores(readings)
    curves = {name: scores for name, scores in curves.items() if len(set(scores[0])) == 2}
    right, confidences = figures.confidence_scores(readings, classes)
    return [
        *([roc_plot(curves)] if curves else []),
        *([reliability_plot(right, confidences)] if right else []),
    ]


def _errors(readings: Sequence[Reading], reader: Reader) -> list[Element]:
    def right(reading: Reading) -> frozenset[str]:
        return right_answers(reading.record.label, reader.manifest.labels)

    wrong = [r for r in assessed(readings) if right(r) and r.answer not in right(r)]
    wrong.sort(key=lambda r: sum(r.probabilities[label] for label in right(r)))
    galleries = {"The most confident wrong answers": wrong}
    if reader.manifest.thresholds:
        missed = [r for r in readings if r.priority is Priority.ROUTINE and is_disease(r.record.label)]
        alarms = [r for r in readings if r.priority is Priority.STAT and r.record.label == NORMAL]
        galleries = {
            "Diseased films left routine, the least urgent first": sorted(missed, key=lambda r: r.urgency),
            "Normal films that are stat, the most urgent first": sorted(alarms, key=lambda r: -r.urgency),
            **galleries,
        }
    return [_gallery(title, films[:_ERRORS_SHOWN], reader) for title, films in galleries.items() if films]


def _gallery(title: str, readings: Sequence[Reading], reader: Reader) -> Element:
    pictures = []
    for reading in readings:
        jpeg = reader.assess(read_film(reading.record.path)).overlay()
        caption = f"{_name(reading)}: {reading.record.label}, called {reading.answer}"
        image = tag("img", src=data_url("jpeg", jpeg), alt="The film under its heatmap")
        pictures.append(tag("figure", image, tag("figcaption", caption)))
    return tag("section", tag("h2", title), tag("div", *pictures, class_="gallery"))


def _name(reading: Reading) -> str:
    return "/".join(reading.record.path.parts[-2:])
