"""Lets `python -m cxr_triage.cli` run the command."""

from cxr_triage.cli import main

if __name__ == "__main__":
    main()
