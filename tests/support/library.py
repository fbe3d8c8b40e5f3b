"""For the library's tests: synthetic volumes, and a library in this process."""

from contextlib import closing, contextmanager

import numpy as np
import SimpleITK as sitk

from mvcnet.pipeline import cut_lesions
from mvcnet.schema import Lesion, Options
from mvcnet.tables import stored_side_mm
from mvcnet_server.inference import Diagnoser, open_engine
from mvcnet_server.library.library import Library
from mvcnet_server.settings import Settings
from tests.support.phantoms import CENTER, blob, volume

OTHER_CENTER = CENTER + (0, 0, 14)


def pair(seed):
    """A volume in whole HU with a ball of 10 mm at CENTER, and one of 7 mm at OTHER_CENTER."""
    first = blob("solid", 10, seed)

    def field(points):
        is_second = np.linalg.norm(points - OTHER_CENTER, axis=-1) < 3.5
        return (first(points) + 880 * is_second).round()

    return sitk.Cast(volume(field, CENTER + (0, 0, 6), size=32, spacing=1.25), sitk.sitkInt16)


def at(center, diameter_mm=None, **fields):
    return Lesion(center_lps_mm=tuple(center), diameter_mm=diameter_mm, **fields)


def cut(scan, center=CENTER, diameter_mm=None):
    return cut_lesions(scan, [at(center, diameter_mm)], stored_side_mm).regions[0]


@contextmanager
def open_library(**fields):
    """Yield a library, and a function from a Region to its neighbours."""
    settings = Settings(**fields)
    with closing(open_engine(settings)) as engine, closing(Library(settings, engine)) as library:

        def neighbours(region, **options):
            found = Diagnoser(engine, library).examine([region], Options(**options))
            assert found.lesions[0].abstained is None
            return found.lesions[0].similar

        yield library, neighbours
