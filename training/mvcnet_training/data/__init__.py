"""What a model learns from: lesions, wrong points, and their variations."""
