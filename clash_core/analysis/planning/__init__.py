"""Planning a run before paying for it: its size, cost, harness commands and repeats."""
