"""The report's plots. They are SVG, so that a hospital can make the report with the base install."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element

from cxr_triage.validation import statistics
from cxr_triage.validation.evaluation.figures import Scores
from cxr_triage.validation.evaluation.markup import tag

_SIDE, _LEFT, _TOP = 260, 52, 10


def roc_plot(curves: Mapping[str, Scores]) -> Element:
    marks = []
    for row, (name, scores) in enumerate(curves.items()):
        points = " ".join("{},{}".format(*_at(x, y)) for x, y in zip(*statistics.roc(*scores), strict=True))
        x, y = _at(0.97, 0.04 + 0.065 * row)
        key = tag("text", f"{name}: {statistics.auc(*scores).value:.3f}", x=x, y=y, text_anchor="end")
        marks.append(tag("g", tag("polyline", points=points), key, class_=f"series s{row % 4}"))
    return _plot("ROC curves, with their areas", "1 − specificity", "Sensitivity", marks)


def reliability_plot(right: list[bool], confidences: list[float]) -> Element:
    marks = []
    for films, stated, found in zip(*statistics.reliability(confidences, right), strict=True):
        interval, (x, y) = statistics.proportion([found] * films), _at(stated, found)
        bar = _line((stated, interval.low), (stated, interval.high))
        marks.append(
            tag("g", tag("title", f"{films} films"), bar, tag("circle", cx=x, cy=y, r=4), class_="series s0")
        )
    return _plot("Reliability, with 95% intervals", "Probability of the answer", "Share that is right", marks)


def _plot(caption: str, across: str, up: str, marks: list[Element]) -> Element:
    grid = [_line((0, 0), (1, 1))]
    for step in (0, 0.2, 0.4, 0.6, 0.8, 1):
        x, y = _at(step, step)
        grid += [_line((step, 0), (step, 1)), _line((0, step), (1, step))]
        grid += [
            tag("text", str(step), x=x, y=_TOP + _SIDE + 16),
            tag("text", str(step), x=_LEFT - 16, y=y + 4),
        ]
    x, y = _at(0.5, 0.5)
    grid += [
        tag("text", across, x=x, y=_TOP + _SIDE + 36),
        tag("text", up, transform=f"translate(12 {y}) rotate(-90)"),
    ]
    size = f"0 0 {_LEFT + _SIDE + 12} {_TOP + _SIDE + 44}"
    picture = tag(
        "svg", tag("g", *grid, class_="grid", text_anchor="middle"), *marks, viewBox=size, role="img"
    )
    return tag("figure", tag("figcaption", caption), picture)


def _line(start: tuple[float, float], end: tuple[float, float]) -> Element:
    (x1, y1), (x2, y2) = _at(*start), _at(*end)
    return tag("line", x1=x1, y1=y1, x2=x2, y2=y2)


def _at(x: float, y: float) -> tuple[float, float]:
    return round(_LEFT + x * _SIDE, 1), round(_TOP + (1 - y) * _SIDE, 1)
