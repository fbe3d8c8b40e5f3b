"""NIfTI, MetaImage and NRRD volumes."""

from mvcnet.scan.volume.scan import VOLUME_SUFFIXES, VolumeFile, VolumeImage
from mvcnet.scan.volume.staging import stage_volume

__all__ = ["VOLUME_SUFFIXES", "VolumeFile", "VolumeImage", "stage_volume"]
