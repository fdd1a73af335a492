"""Persistent storage of a user's uploads and choices, and the directories that a server watches."""
