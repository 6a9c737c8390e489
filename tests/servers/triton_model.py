"""A model for Triton's Python backend: logits = x · weights, from the folder's weights.npy."""

import json
from pathlib import Path

import numpy as np
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, arguments):
        folder = Path(arguments["model_repository"])
        self.weights = np.load(folder / "weights.npy") * int(arguments["model_version"])
        self.is_half = (
            json.loads(arguments["model_config"])["output"][0]["data_type"] == "TYPE_FP16"
        )

    def execute(self, requests):
        return [*map(self.answer, requests)]

    def answer(self, request):
        x = backend.get_input_tensor_by_name(request, "x").as_numpy()
        logits = (x @ self.weights).astype(np.float16 if self.is_half else np.float32)
        outputs = [backend.Tensor("logits", logits), backend.Tensor("embedding", x)]
        return backend.InferenceResponse(outputs)
