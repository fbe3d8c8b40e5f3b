"""The servers that a user would write without mvcnet, and the floor that no server can beat."""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch
from fastapi import FastAPI, Request
from torch import nn
from torch.nn import functional

from benchmarks import lean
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


def diagnose(
    image: sitk.Image, centers: list[list[float]], resample_all: bool = False
) -> list[list[float]]:
    def resampled(
        size: Any, origin: Any, direction: Any = (1, 0, 0, 0, 1, 0, 0, 0, 1)
    ) -> sitk.Image:
        return sitk.Resample(
            image, size, sitk.Transform(), sitk.sitkLinear, origin, (1, 1, 1), direction, -1000
        )

    if resample_all:
        size = np.multiply(image.GetSize(), image.GetSpacing()).astype(int).tolist()
        image = resampled(size, image.GetOrigin(), image.GetDirection())
    results = []
    for center in centers:
        cube = sitk.GetArrayFromImage(
            resampled([_CUBE_MM] * 3, np.subtract(center, (_CUBE_MM - 1) / 2))
        )
        windowed = (torch.from_numpy(cube).float().clamp(-1000, 400) + 1000) / 1400
        views = functional.grid_sample(windowed[None, None], _PLANES[None], align_corners=True)[0]
        results += NETWORK(views).tolist()
    return results


app = FastAPI()


@app.post("/floor")
async def floor(request: Request) -> None:
    async for _ in request.stream():
        pass


@app.post("/lean")
async def lean_upload(request: Request) -> float:
    async with request.form(max_files=10_000) as form:
        (lesion,) = json.loads(form["lesions"])
        files = [upload.file for upload in form.getlist("files")]
        return float(lean.cut_views(files, lesion["center_lps_mm"]).mean())


@app.post("/{method}")
async def upload(method: str, request: Request) -> list[list[float]]:
    async with request.form(max_files=10_000) as form:
        with tempfile.TemporaryDirectory() as folder:
            for file in form.getlist("files"):
                with Path(folder, file.filename).open("wb") as copy:
                    shutil.copyfileobj(file.file, copy, 1 << 20)
            centers = [lesion["center_lps_mm"] for lesion in json.loads(form["lesions"])]
            return diagnose(read(Path(folder)), centers, resample_all=method == "conventional")
