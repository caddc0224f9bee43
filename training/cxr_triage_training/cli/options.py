"""The training commands share these arguments, and turn their configurations into options."""

import functools
import inspect
import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Argument, BadParameter, Option

from cxr_triage.errors import file_errors

if TYPE_CHECKING:
    from cxr_triage.validation.catalog import Record


def _fit_for_a_name(folder: Path) -> Path:
    if not re.fullmatch(r"\w[\w.-]*", folder.resolve().name):
        raise BadParameter("The folder names the model: use letters, digits, - and _.")
    return folder


Catalog = Annotated[Path, Argument(exists=True, help="A CSV of films, or a folder for each class.")]
RunFolder = Annotated[
    Path, Argument(file_okay=False, help="The run's folder. Repeat a command to resume it.")
]
BundleFolder = Annotated[
    Path,
    Argument(
        file_okay=False, callback=_fit_for_a_name, help="The bundle's folder, which also names the model."
    ),
]
StartFrom = Annotated[str, Option(help="A finished run, or a timm architecture.")]
Pretrained = Annotated[bool, Option("--pretrained/--from-scratch", help="An architecture's first weights.")]


def read_training_films(
    catalog: Path, only: list[str] | None, without: list[str] | None = None, *, make_splits: bool = True
) -> list[Record]:
    """Read a catalog, and return the chosen films of its train split."""
    from cxr_triage.validation.catalog import read_catalog
    from cxr_triage.validation.catalog.selection import training_films

    return training_films(read_catalog(catalog, make_splits=make_splits), only or [], without or [])


def training_command(function: Callable[..., None]) -> Callable[..., None]:
    """Give each field of a dataclass parameter an option of its own, and keep the libraries quiet."""
    parameters = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in parameters if is_dataclass(p.annotation)}

    @functools.wraps(function)
    def command(**given: Any) -> None:
        for name, group in groups.items():
            values = {field.name: given.pop(field.name) for field in fields(group)}
            given[name] = group(**{k: tuple(v) if isinstance(v, list) else v for k, v in values.items()})
        with _quiet(), file_errors():
            function(**given)

    spelt = [p for p in parameters if p.name not in groups]
    spelt += [option for group in groups.values() for option in _options(group)]
    command.__signature__ = inspect.Signature(spelt)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in spelt}
    return command


def _options(group: Any) -> Iterator[inspect.Parameter]:
    """Yield an option for each field. A subclass that changes a default keeps the help and limits."""
    described = {
        name: get_args(hint)
        for base in reversed(group.__mro__)
        for name, hint in inspect.get_annotations(base).items()
        if hasattr(hint, "__metadata__")
    }
    for field in fields(group):
        kind, option = described.get(field.name, (field.type, Option()))
        default = field.default
        if isinstance(default, tuple):  # Typer repeats an option only for a list.
            kind = list[get_args(kind)[0]]  # type: ignore[misc]
            default = list(default)
        annotation: Any = Annotated[kind, option]
        yield inspect.Parameter(
            field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
        )


@contextmanager
def _quiet() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
