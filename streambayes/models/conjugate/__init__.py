"""Models whose posterior follows from a few sums."""
