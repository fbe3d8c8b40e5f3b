"""Crop-first, the usual way: SimpleITK resamples the lesion's cube, and the paper's network runs."""

import zipfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from torch import nn
from torch.nn import functional

from tests.support.phantoms import DIRECTIONS

_CUBE_MM = 64


class PaperNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(self._encoder() for _ in range(9))
        self.head = nn.Linear(9 * 4608, 2)

    @staticmethod
    def _encoder() -> nn.Module:
        layers: list[nn.Module] = []
        for inputs, outputs, *shape in ((1, 48, 11, 4, 2), (48, 192, 5, 1, 2), (192, 128, 3, 1, 1)):
            layers += [nn.Conv2d(inputs, outputs, *shape, bias=False), nn.BatchNorm2d(outputs)]
            layers += [nn.ReLU(inplace=True), nn.MaxPool2d(3, 2)]
        return nn.Sequential(*layers, nn.Flatten())

    def embed(self, views: torch.Tensor) -> list[torch.Tensor]:
        return [encoder(views[:, index, None]) for index, encoder in enumerate(self.encoders)]

    @torch.inference_mode()
    def forward(self, views: torch.Tensor) -> torch.Tensor:
        return self.head(torch.cat(self.embed(views), 1)).softmax(1)


NETWORK = PaperNetwork().eval()
_AXES = functional.normalize(torch.tensor(list(DIRECTIONS.values())).float(), dim=2)
_STEPS = torch.linspace(-1, 1, 224)
_PLANES = (
    _AXES[:, None, None, 0] * _STEPS[:, None] + _AXES[:, None, None, 1] * _STEPS[:, None, None]
)


def read(folder: Path) -> sitk.Image:
    for archive in folder.glob("*.zip"):
        zipfile.ZipFile(archive).extractall(folder := folder / "unzipped")
    paths = list(folder.iterdir())
    if len(paths) == 1:
        return sitk.ReadImage(paths[0])
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def diagnose(image: sitk.Image, centers: list[list[float]]) -> list[list[float]]:
    results = []
    for center in centers:
        corner = np.subtract(center, (_CUBE_MM - 1) / 2)
        frame = corner, (1, 1, 1), np.eye(3).ravel()
        resampled = sitk.Resample(
            image, [_CUBE_MM] * 3, sitk.Transform(), sitk.sitkLinear, *frame, -1000
        )
        cube = sitk.GetArrayFromImage(resampled)
        windowed = (torch.from_numpy(cube).float().clamp(-1000, 400) + 1000) / 1400
        views = functional.grid_sample(windowed[None, None], _PLANES[None], align_corners=True)[0]
        results += NETWORK(views).tolist()
    return results
