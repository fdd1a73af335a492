"""The published models, the audit and upstream's case studies."""
