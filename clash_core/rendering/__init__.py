"""Render result tables as text, charts, files and the HTML report, with user-supplied text escaped in each."""
