"""Image classifiers of timm and Hugging Face, behind the preprocessing that they record."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from leakgauge_models.common import Array, LeakgaugeError, ModelFailed, describe, optional_module
from leakgauge_models.runtimes.base import ModelOptions
from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime, unwrapped
from leakgauge_models.tasks import Classification

_CHANNELS = (1, 3, 4)


class Preprocessing(ABC):
    """A library's own steps from images to a batch: resize and crop, then scale."""

    channels: int
    classes: tuple[str, ...] | None = None

    @abstractmethod
    def batch(self, images: list[Image.Image], are_cropped: bool) -> Tensor: ...

    @abstractmethod
    def crop(self, image: Image.Image) -> Array:
        """The image after the first steps, as uint8 H×W×C."""

    @abstractmethod
    def save(self, module: Any, folder: Path) -> None:
        """Writes its library's folder of such a module, with these steps."""

    def in_own_colours(self, image: Image.Image) -> Image.Image:
        return image.convert("L" if self.channels == 1 else "RGB")


class _OfTimm(Preprocessing):
    def __init__(self, module: Any) -> None:
        data = optional_module("timm.data", "timm")
        settings = data.resolve_model_data_config(module)
        self._steps = data.create_transform(**settings).transforms
        self.channels, names = settings["input_size"][0], module.pretrained_cfg.get("label_names")
        if isinstance(names, list) and len(names) == module.num_classes:
            self.classes = tuple(map(str, names))

    def batch(self, images: list[Image.Image], are_cropped: bool) -> Tensor:
        steps = self._steps[-2:] if are_cropped else self._steps
        return torch.stack([_through(steps, self.in_own_colours(image)) for image in images])

    def crop(self, image: Image.Image) -> Array:
        return np.atleast_3d(_through(self._steps[:-2], self.in_own_colours(image)))

    def save(self, module: Any, folder: Path) -> None:
        hub = optional_module("timm.models._hub", "timm")
        labels = {"label_names": [*self.classes]} if self.classes else None
        hub.save_for_hf(module, folder, labels, safe_serialization=True)


class _OfHuggingFace(Preprocessing):
    def __init__(self, module: Any, base: str | None) -> None:
        processors = optional_module("transformers", "transformers").AutoImageProcessor
        self._processor: Any = None
        config, cause = module.config, "it has no folder or name"
        for source in filter(None, [module.name_or_path, base]):
            try:
                self._processor = processors.from_pretrained(source, trust_remote_code=False)
                break
            except (OSError, ValueError) as error:
                cause = describe(error)
        if self._processor is None:
            raise LeakgaugeError(
                "The model's image processor was not found. Save it beside the model with "
                f"save_pretrained(), or give --base. ({cause})"
            )
        self.channels = getattr(config, "num_channels", 3)
        names = tuple(str(config.id2label[number]) for number in range(config.num_labels))
        if names[0] != "LABEL_0" and 1 < len(names) == len(set(names)):
            self.classes = names

    def batch(self, images: list[Image.Image], are_cropped: bool) -> Tensor:
        return self._run(images, ["do_resize", "do_center_crop"] * are_cropped)

    def crop(self, image: Image.Image) -> Array:
        (pixels,) = self._run([image], ["do_rescale", "do_normalize"])
        return np.asarray(pixels.float().round().clamp(0, 255).byte().permute(1, 2, 0))

    def save(self, module: Any, folder: Path) -> None:
        for part in (module, self._processor):
            part.save_pretrained(folder)

    def _run(self, images: list[Image.Image], skipped: list[str]) -> Tensor:
        processor: Any = self._processor
        off = {step: False for step in skipped if getattr(processor, step, None)}
        made = processor([*map(self.in_own_colours, images)], return_tensors="pt", **off)
        pixels: Tensor = made["pixel_values"]
        return pixels


def _is_timm(module: Any) -> bool:
    return "input_size" in (getattr(module, "pretrained_cfg", None) or {})


def records_preprocessing(module: Any) -> bool:
    own = unwrapped(module)
    return _is_timm(own) or getattr(own, "main_input_name", None) == "pixel_values"


class PreprocessedRuntime(TorchRuntime):
    """Takes images as a deployment does, at 8 bits a channel. So it has no gradient."""

    saved_suffix, task = "", Classification

    def __init__(self, module: nn.Module, options: ModelOptions) -> None:
        super().__init__(module, options.output)
        own = unwrapped(module)
        if not records_preprocessing(own):
            raise LeakgaugeError("preprocess is for image classifiers of timm and Hugging Face.")
        if options.pixel_settings() != ModelOptions().pixel_settings():
            raise LeakgaugeError(
                "This model has its own preprocessing. Leave out pixels, mean, deviation and "
                "channels-last, or give --model-option preprocess=false."
            )
        self.preprocessing = _OfTimm(own) if _is_timm(own) else _OfHuggingFace(own, options.base)
        self.classes, self.outputs = self.preprocessing.classes, "logits"
        self.are_cropped, self.differentiable, self.is_heavy = bool(options.cropped), False, True
        self.max_rows, self._may_take_integers = 32, False

    def prepared(self, batch: Tensor) -> Tensor:
        if (
            batch.dim() != 4
            or batch.shape[1] not in _CHANNELS
            or batch.min() < 0
            or batch.max() > 1
        ):
            raise ModelFailed("The model takes images, with pixels from 0 to 1.")
        pixels = (batch * 255).round().byte().permute(0, 2, 3, 1).squeeze(3).cpu().numpy()
        made = self.preprocessing.batch([*map(Image.fromarray, pixels)], self.are_cropped)
        return made.to(self.device, self.dtype)


def _through(steps: list[Any], image: Any) -> Any:
    for step in steps:
        image = step(image)
    return image
