"""Each job beside its best alternative, timed in one run on generated inputs."""
