"""Times the product beside what a user would otherwise write. See docs/performance.md."""
