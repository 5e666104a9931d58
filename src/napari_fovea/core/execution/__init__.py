"""How work runs: plans, their executors, the thread pool, progress and cancel."""
