"""A small scan of three balls, for the viewer's tests."""

import numpy as np

from tests.support import phantoms

# Synthetic balls in the middle slice, by their diameters.
BALLS = {16: (-22.0, -20.0, 0.0), 12: (22.0, -20.0, 0.0), 8: (0.0, 22.0, 0.0)}
LARGE, MIDDLE, SMALL = BALLS.values()


def balls(seed):
    rng = np.random.default_rng(seed)

    def field(points):
        depth = np.max([d / 2 - np.linalg.norm(points - at, axis=-1) for d, at in BALLS.items()], 0)
        return -850 + 880 * np.clip(depth + 0.5, 0, 1) + rng.normal(0, 20, depth.shape)

    return field


def ball_series(seed=0, number=1):
    """Image 21 of 41 is the middle one, and the numbers fall as z rises."""
    images = phantoms.series(balls(seed), np.zeros(3), size=(96, 96), depths=range(40, -41, -2))
    for image in images:
        image.PatientName, image.PatientID, image.StudyDate = "Phantom^Ada", "P-7", "20240305"
        image.SeriesNumber = number
    return images
