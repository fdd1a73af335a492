"""Reviewer labels and second judges: queues, agreement, regrading and corrected rates."""
