"""From Regions to results: the diagnoser, its evidence, and Triton."""
