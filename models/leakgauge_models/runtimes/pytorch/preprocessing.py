"""Image classifiers of timm and Hugging Face, behind the preprocessing that they record."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from leakgauge_models.common import Array, LeakgaugeError, ModelFailed, describe, optional_module
from leakgauge_models.inputs.layout import CHANNEL_COUNTS, Pixels
from leakgauge_models.runtimes.pytorch.modules import unwrapped
from leakgauge_models.runtimes.pytorch.notes import note_of, set_note
from leakgauge_models.runtimes.pytorch.options import TorchOptions
from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime
from leakgauge_models.tasks import Classification


class Preprocessing(ABC):
    """A library's own steps from images to a batch: resize and crop, then scale."""

    channels: int
    classes: tuple[str, ...] | None = None

    @abstractmethod
    def batch(self, images: list[Image.Image], are_cropped: bool) -> Tensor:
        """Makes the module's input. Images that `are_cropped` are only scaled."""

    @abstractmethod
    def crop(self, image: Image.Image) -> Array:
        """Returns the image after the first steps, as uint8 H×W×C."""

    @abstractmethod
    def save(self, module: Any, folder: Path) -> None:
        """Writes its library's folder of such a module, with these steps."""

    def in_model_colours(self, image: Image.Image) -> Image.Image:
        return image.convert("L" if self.channels == 1 else "RGB")


class _TimmPreprocessing(Preprocessing):
    def __init__(self, module: Any) -> None:
        data = optional_module("timm.data", "timm")
        settings = data.resolve_model_data_config(module)
        # The last two steps make a tensor and scale it.
        self._steps = data.create_transform(**settings).transforms
        self.channels = settings["input_size"][0]
        names = module.pretrained_cfg.get("label_names")
        if isinstance(names, list) and len(names) == module.num_classes:
            self.classes = tuple(map(str, names))

    def batch(self, images: list[Image.Image], are_cropped: bool) -> Tensor:
        steps = self._steps[-2:] if are_cropped else self._steps
        return torch.stack([_through(steps, self.in_model_colours(image)) for image in images])

    def crop(self, image: Image.Image) -> Array:
        return np.atleast_3d(_through(self._steps[:-2], self.in_model_colours(image)))

    def save(self, module: Any, folder: Path) -> None:
        hub = optional_module("timm.models._hub", "timm")
        labels: dict[str, Any] = {"label_names": list(self.classes)} if self.classes else {}
        hub.save_for_hf(module, folder, labels | note_of(module), safe_serialization=True)


class _HuggingFacePreprocessing(Preprocessing):
    def __init__(self, module: Any, base: str | None) -> None:
        self._processor = _image_processor([module.name_or_path, base])
        config = module.config
        self.channels = getattr(config, "num_channels", 3)
        names = tuple(str(config.id2label[number]) for number in range(config.num_labels))
        if names[0] != "LABEL_0" and 1 < len(names) == len(set(names)):
            self.classes = names

    def batch(self, images: list[Image.Image], are_cropped: bool) -> Tensor:
        skipped = ["do_resize", "do_center_crop"] if are_cropped else []
        return self._run(images, skipped)

    def crop(self, image: Image.Image) -> Array:
        (pixels,) = self._run([image], ["do_rescale", "do_normalize"])
        return np.asarray(pixels.float().round().clamp(0, 255).byte().permute(1, 2, 0))

    def save(self, module: Any, folder: Path) -> None:
        set_note(module.config, note_of(module))
        for part in (module, self._processor):
            part.save_pretrained(folder)

    def _run(self, images: list[Image.Image], skipped: list[str]) -> Tensor:
        turned_off = {step: False for step in skipped if getattr(self._processor, step, None)}
        converted = [self.in_model_colours(image) for image in images]
        batch = self._processor(converted, return_tensors="pt", **turned_off)
        pixels: Tensor = batch["pixel_values"]
        return pixels


def _image_processor(sources: list[str | None]) -> Any:
    """Loads the image processor of the first source that has one."""
    processors = optional_module("transformers", "transformers").AutoImageProcessor
    cause = "it has no folder or name"
    for source in filter(None, sources):
        try:
            return processors.from_pretrained(source, trust_remote_code=False)
        except (OSError, ValueError) as error:
            cause = describe(error)
    raise LeakgaugeError(
        "The model's image processor was not found. Save it beside the model with "
        f"save_pretrained(), or give --base. ({cause})"
    )


def _is_timm(module: Any) -> bool:
    return "input_size" in (getattr(module, "pretrained_cfg", None) or {})


def records_preprocessing(module: Any) -> bool:
    """Whether it is an image model of timm or Hugging Face."""
    inner = unwrapped(module)
    return _is_timm(inner) or getattr(inner, "main_input_name", None) == "pixel_values"


class PreprocessedRuntime(TorchRuntime):
    """Takes images as a deployment does, at 8 bits a channel. So it has no gradient."""

    saved_suffix = ""  # an exported program would lose the preprocessing
    task = Classification
    outputs = "logits"
    max_rows = 32

    def __init__(self, module: nn.Module, options: TorchOptions) -> None:
        super().__init__(module, options.output)
        inner = unwrapped(module)
        if not records_preprocessing(inner):
            raise LeakgaugeError("preprocess is for image classifiers of timm and Hugging Face.")
        if options.pixel_settings() != Pixels():
            raise LeakgaugeError(
                "This model has its own preprocessing. Leave out pixels, mean, deviation and "
                "channels-last, or give --model-option preprocess=false."
            )
        self.preprocessing: Preprocessing
        if _is_timm(inner):
            self.preprocessing = _TimmPreprocessing(inner)
        else:
            self.preprocessing = _HuggingFacePreprocessing(inner, options.base)
        self.classes = self.preprocessing.classes
        self.are_cropped = bool(options.cropped)
        self.differentiable = False
        self.is_heavy = True
        self._may_take_integers = False

    def prepared(self, batch: Tensor) -> Tensor:
        has_image_shape = batch.dim() == 4 and batch.shape[1] in CHANNEL_COUNTS
        if not has_image_shape or batch.min() < 0 or batch.max() > 1:
            raise ModelFailed("The model takes images, with pixels from 0 to 1.")
        pixels = (batch * 255).round().byte().permute(0, 2, 3, 1).squeeze(3).cpu().numpy()
        images = [Image.fromarray(image) for image in pixels]
        return self.preprocessing.batch(images, self.are_cropped).to(self.device, self.dtype)


def _through(steps: list[Any], image: Any) -> Any:
    for step in steps:
        image = step(image)
    return image
