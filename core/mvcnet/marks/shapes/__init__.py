"""From drawn shapes and marked voxels to connected parts, each with its centre and size."""
