"""Task specs: their checks, the solver's view, leaks and structural faults. Nothing in a spec is executed."""
