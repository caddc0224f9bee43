"""HTML and SVG as trees, so that names and labels stay text; and Markdown tables."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element


def tag(name: str, /, *children: Element | str, **attributes: object) -> Element:
    """Text goes before other children. `text_anchor` stands for `text-anchor`, and `class_` for `class`."""
    element = Element(
        name, {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    )
    element.text = "".join(child for child in children if isinstance(child, str))
    element.extend(child for child in children if isinstance(child, Element))
    return element


def markdown_table(headings: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    """Of cells that are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
