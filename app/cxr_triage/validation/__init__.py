"""What a site runs on its own films, without PyTorch: catalogs, evaluation, calibration and monitoring."""
