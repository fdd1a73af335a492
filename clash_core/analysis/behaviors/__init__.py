"""Behaviors: deterministic rules over the commands of an episode."""
