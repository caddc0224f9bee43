"""Self-contained HTML reports from Jinja2 templates. Plots are inline SVG, so the base install suffices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import jinja2

from cxr_triage.triage.wording import NOTICE
from cxr_triage.validation.reporting.tables import parts_of


@dataclass(frozen=True)
class Series:
    """A line through points or, if each has an interval of y, the points alone with their bars."""

    name: str
    points: Sequence[tuple[float, float]]
    intervals: Sequence[tuple[float, float]] = ()


@dataclass(frozen=True)
class Plot:
    """A square plot whose axes both run from 0 to 1, which the `plot` macro draws."""

    caption: str
    x_label: str
    y_label: str
    series: Sequence[Series]


def render(template: str, /, **context: object) -> str:
    """Fill in a template, named by its path under this package's parent. Every value is escaped."""
    return _environment().get_template(template).render(context)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cxr_triage.validation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["notice"] = NOTICE
    environment.filters["parts"] = parts_of
    return environment
