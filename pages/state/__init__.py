"""The state behind a page: the workspace, its snapshot, action messages, the URL and links."""
