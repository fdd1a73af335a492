"""A judge on an OpenAI-compatible server: prompts, requests, votes and their cache."""
