"""The core graph: the small set of ops that every writer shares. See docs/architecture.md."""
