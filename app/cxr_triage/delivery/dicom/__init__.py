"""The DICOM objects that carry a film's result: a report, an overlay and a rejection note."""
