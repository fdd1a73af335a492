"""The entry point for `python -m clash_core.cli`."""

from clash_core.cli import main

if __name__ == "__main__":
    main(prog_name="clash-audit")
