"""How work runs: compiled kernels, threads, executors and progress. Nothing here knows any mathematics."""
