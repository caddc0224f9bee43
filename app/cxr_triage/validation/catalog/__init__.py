"""Catalogs: lists of labelled films, read from class folders or a spreadsheet.

docs/evaluation.md describes the layouts.
"""

from cxr_triage.validation.catalog.loading import read_catalog
from cxr_triage.validation.catalog.record import Box, Record
from cxr_triage.validation.catalog.selection import select
from cxr_triage.validation.catalog.spreadsheet import SheetOptions

__all__ = ["Box", "Record", "SheetOptions", "read_catalog", "select"]
