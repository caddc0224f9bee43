"""What the reports of evaluation, calibration and monitoring share: tables, CSV, plots and the page."""
