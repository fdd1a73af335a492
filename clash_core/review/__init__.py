"""Second opinions on verdicts: episode replay, the judge client, review samples and reviewer labels."""
