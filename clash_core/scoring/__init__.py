"""The scoring core: runs, gradings, corpora, policies and the pass rule. It does no file I/O."""
