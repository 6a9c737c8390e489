"""Text models of Hugging Face. transformers is imported only once there is such a model."""

import sys
from pathlib import Path
from typing import Any

from leakgauge_models.runtimes.base import ModelFormat, ModelOptions, Runtime
from leakgauge_models.runtimes.pytorch import is_torch_module
from leakgauge_models.tasks import LanguageModelling


class TextFormat(ModelFormat):
    saved_suffix = ".textmodel"  # for references alone

    @classmethod
    def load(cls, path: Path, options: ModelOptions) -> Any:
        from leakgauge_models.runtimes.text.stored import load_stored

        return load_stored(path)

    @classmethod
    def wrap(cls, model: Any, options: ModelOptions) -> Runtime | None:
        """Wraps the pair (model, tokenizer), a pipeline, or a module that --task says is one."""
        if "transformers" not in sys.modules:
            return None
        from leakgauge_models.runtimes.text import loading

        if isinstance(model, tuple) and len(model) == 2 and is_torch_module(model[0]):
            return loading.text_runtime(*model, options)
        if getattr(model, "task", None) in _PIPELINES and getattr(model, "tokenizer", None):
            return loading.text_runtime(model.model, model.tokenizer, options)
        # Otherwise a module alone is given the numbers in its records, which may be token ids.
        if is_torch_module(model) and options.task == LanguageModelling.name:
            tokenizer = loading.tokenizer_of([getattr(model, "name_or_path", "")], options)
            return loading.text_runtime(model, tokenizer, options)
        return None


_PIPELINES = "text-generation", "text-classification", "sentiment-analysis"
