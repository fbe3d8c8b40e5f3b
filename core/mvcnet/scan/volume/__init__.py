"""NIfTI, MetaImage and NRRD volumes: any such file's voxels, and a CT among them as a Scan."""

from mvcnet.scan.volume.reading import VOLUME_SUFFIXES, Volume, data_files_on_disk, open_volume
from mvcnet.scan.volume.scan import VolumeFile

__all__ = [
    "VOLUME_SUFFIXES",
    "Volume",
    "VolumeFile",
    "data_files_on_disk",
    "open_volume",
]
