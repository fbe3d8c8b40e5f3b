"""The lean script behind FastAPI, and the floor that no server can beat."""

import json
import shutil
import tempfile
from pathlib import Path

from fastapi import FastAPI, Request

from benchmarks import lean

app = FastAPI()


@app.post("/floor")
async def floor(request: Request) -> None:
    async for _ in request.stream():
        pass


@app.post("/{function}")
async def upload(function: str, request: Request) -> float:
    """Cut the views with the function of `lean` that suits the input."""
    async with request.form(max_files=10_000) as form:
        centers = [lesion["center_lps_mm"] for lesion in json.loads(form["lesions"])]
        uploads = form.getlist("files")
        if function == "cut_views":
            return float(lean.cut_views([upload.file for upload in uploads], centers).mean())
        if function != "cut_from_volume":
            return float(getattr(lean, function)(uploads[0].file, centers).mean())
        with tempfile.TemporaryDirectory() as folder:  # these libraries read only paths
            path = Path(folder, uploads[0].filename)
            with path.open("wb") as copy:
                shutil.copyfileobj(uploads[0].file, copy, 1 << 20)
            return float(lean.cut_from_volume(path, centers).mean())
