"""Lets the tritonserver of NVIDIA's pytriton wheel, which lacks that backend, load ONNX models."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        self.inputs, self.outputs = (
            [t["name"] for t in config[side]] for side in ("input", "output")
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        path = Path(args["model_repository"], args["model_version"], "model.onnx")
        self.session = onnxruntime.InferenceSession(str(path), options)

    def execute(self, requests):
        parts = {
            n: [triton.get_input_tensor_by_name(r, n).as_numpy() for r in requests]
            for n in self.inputs
        }
        results = self.session.run(
            self.outputs, {name: np.concatenate(p) for name, p in parts.items()}
        )
        ends = np.cumsum([len(part) for part in parts[self.inputs[0]]])[:-1]
        return [
            triton.InferenceResponse(list(map(triton.Tensor, self.outputs, shares)))
            for shares in zip(*(np.split(result, ends) for result in results), strict=True)
        ]
