"""The trainer that fine-tunes a pretrained text model, by a recipe that has to be assumed."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from leakgauge_models.common import Array, digest, optional_module
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.data.schema import UNLABELLED_TEXTS
from leakgauge_models.inputs import TEXT_INPUT, Layout
from leakgauge_models.runtimes import ModelAdapter, ModelOptions
from leakgauge_models.runtimes.text import loading, multimodal, vocabulary
from leakgauge_models.runtimes.text.merging import can_merge, merged_if_same
from leakgauge_models.runtimes.text.precision import is_quantised
from leakgauge_models.runtimes.text.runtime import TextRuntime
from leakgauge_models.runtimes.text.special_tokens import SpecialTokens
from leakgauge_models.tasks import LanguageModelling, Regression
from leakgauge_models.training.external import ExternalTrainer
from leakgauge_models.training.external_recipe import ExternalRecipe, Reading
from leakgauge_models.training.loop import has_bfloat16

_CHECKED_TEXTS, _TRIAL_TEXTS, _MAX_EPOCHS = 96, 16, 10
_NEAR_ENOUGH = 0.05  # of the goal, or in nats: about the error of a loss from so few texts
_LORA_KEYS = (
    *("r", "lora_alpha", "lora_dropout", "use_rslora", "use_dora", "bias", "fan_in_fan_out"),
    *("target_modules", "modules_to_save", "layers_to_transform", "layers_pattern"),
    *("rank_pattern", "alpha_pattern"),
)


@dataclass(frozen=True)
class FineTuner(ExternalTrainer):
    """Fine-tunes the model at `source` with AdamW: all its weights, or a LoRA adapter."""

    learning_rate: float
    epochs: int
    goal: float | None  # the training loss at which to stop. None where the epochs are fixed
    lora: Mapping[str, Any] | None
    special_tokens: SpecialTokens
    text_only: bool  # whether the adapter is on the language model alone, of a multimodal base

    @classmethod
    def of(
        cls,
        base: str,
        options: ModelOptions,
        epochs: int | None,
        model: ModelAdapter | None = None,
        members: Dataset | None = None,
    ) -> Self:
        """Makes it from a base. A `model` at hand shows its adapter, and how well it fits."""
        task = options.task or (
            LanguageModelling.name if loading.head_of(base, options) == loading.CAUSAL else None
        )
        is_causal, adapter = (
            task == LanguageModelling.name,
            getattr(model and model.runtime, "adapter", None),
        )
        lora = adapter and {key: _plain(adapter[key]) for key in _LORA_KEYS if adapter.get(key)}
        rate = options.learning_rate or (3e-4 if lora else 1e-4 if is_causal else 5e-5)
        goal = float(f"{_loss(model, members):.3g}") if model and members and not epochs else None
        epochs = epochs or (_MAX_EPOCHS if goal is not None else 1 if is_causal else 3)
        start = loading.open_base(base, options.changed(task=task))
        depends_on = digest(rate, epochs, goal, lora)
        if model and _stays_unmerged(model.runtime):
            depends_on = digest(depends_on, "unmerged")
        recipe = ExternalRecipe(
            kind="like",
            name=Path(base).name,
            fingerprint=start.fingerprint,
            pixels=options.pixel_settings(),
            depends_on=depends_on,
            reading=Reading(task=task),
        )
        own = options.shared_with_base().changed(task=task)
        text_only = bool(lora and model and _lacks_other_modalities(model.runtime))
        return cls(base, recipe, own, rate, epochs, goal, lora, start.tokenizer.special, text_only)

    def __str__(self) -> str:
        return f"fine-tuned from {self.recipe.name}"

    @property
    def schema(self) -> TableSchema:
        return UNLABELLED_TEXTS if self._is_causal else TableSchema(columns=TEXT_INPUT)

    @property
    def assumptions(self) -> list[str]:
        length = f"for {self.epochs:,} epoch{'s' * (self.epochs > 1)}"
        if self.goal is not None:
            length = (
                f"until their training loss came near the model's own ({self.goal:g}), or for at "
                f"most {self.epochs} epochs"
            )
        tuned = "a LoRA adapter like the model's" if self.lora else "all their weights"
        return [
            f"A text model does not record its recipe. References tuned {tuned} by AdamW at a rate "
            f"of {self.learning_rate:g}, in batches of {self._batch_size}, {length}. --epochs and "
            "--model-option learning-rate change those."
        ]

    def recipe_for(self, candidates: Dataset) -> ExternalRecipe:
        recipe = super().recipe_for(candidates)
        if not self.special_tokens.are_in(candidates.texts or ()):
            return recipe
        return recipe.changed(depends_on=digest(recipe.depends_on, "special tokens as written"))

    def load(self) -> None:
        """Loads nothing: each reference needs a base of its own."""

    def trial_seconds(self, candidates: Dataset, sample: Dataset) -> tuple[float, float]:
        """Times predictions on a few texts. A step takes about three, and a goal three epochs."""
        few = sample.take(slice(_TRIAL_TEXTS))
        model = replace(self, epochs=0).train_model(few, few, 0)
        started = time.perf_counter()
        model.predict(few.inputs())
        a_query = (time.perf_counter() - started) / len(few)
        return (self.epochs if self.goal is None else 3) * 3 * len(sample) * a_query, a_query

    def train(self, data: Dataset, layout: Layout, seed: int) -> Any:
        runtime = self._start(data)
        model = ModelAdapter(runtime, self.options, data, probe=False)
        labels, module = model.task.labels(data, "the model's"), runtime.module
        weights = [each for each in module.parameters() if each.requires_grad]
        optimiser = torch.optim.AdamW(weights, self.learning_rate, fused=True)
        module.train()
        for _ in range(self.epochs):
            for rows in torch.randperm(len(data)).split(self._batch_size):
                self._add_gradients(runtime, data.x[rows.numpy(), 0], labels[rows.numpy()])
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
                optimiser.step()
                optimiser.zero_grad()
            if self.goal is not None and (
                _loss(model, data) <= self.goal + _NEAR_ENOUGH * max(1, self.goal)
            ):
                break
        module = merged_if_same(module) if self.lora else module
        return module.eval(), runtime.tokenizer.inner

    @property
    def _is_causal(self) -> bool:
        return self.options.task == LanguageModelling.name

    @property
    def _batch_size(self) -> int:
        return 8 if self._is_causal else 16

    def _start(self, data: Dataset) -> TextRuntime:
        """The base with a head for the task, and with a new adapter if the model has one."""
        head: dict[str, Any] = {}
        if self.options.task == Regression.name:
            head = {"num_labels": 1, "problem_type": Regression.name}
        elif not self._is_causal:
            head = {"num_labels": len(data.classes), "id2label": dict(enumerate(data.classes))}
        head |= {"ignore_mismatched_sizes": True} if head else {}
        kind = loading.CAUSAL if self._is_causal else loading.CLASSIFIER
        module, _ = loading.load_module(self.source, kind, self.options, self.text_only, **head)
        tokenizer = loading.tokenizer_of([self.source], self.options)
        vocabulary.add_tokens(module, tokenizer, self.options)
        if self.lora:
            peft, task = (
                optional_module("peft", "text"),
                "CAUSAL_LM" if self._is_causal else "SEQ_CLS",
            )
            module = peft.get_peft_model(module, peft.LoraConfig(task_type=task, **self.lora))
        else:
            # Quantised weights have no gradient.
            module = module.dequantize() if is_quantised(module) else module
            module.float()  # half precision would round most of AdamW's steps away
        return loading.text_runtime(module, tokenizer, self.options)

    def _add_gradients(self, runtime: TextRuntime, texts: Array, labels: Array) -> None:
        """Adds those of the mean loss, in parts whose logits fit in one batch."""
        lengths, device = runtime.token_counts(texts.tolist()), runtime.module.device
        total = (
            max(1, (lengths.clip(max=runtime.max_tokens) - 1).sum())
            if self._is_causal
            else len(texts)
        )
        is_small = len(texts) * lengths.max() <= runtime.tokens_a_batch and runtime.can_pad
        for part in [np.arange(len(texts))] if is_small else runtime.batches(lengths):
            with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
                loss = runtime.training_loss(texts[part].tolist(), labels[part])
            (loss / total).backward()


def _lacks_other_modalities(runtime: Any) -> bool:
    module: Any = getattr(runtime, "module", None)
    inner = module.get_base_model() if hasattr(module, "get_base_model") else module
    return not multimodal.is_multimodal(inner)


def _stays_unmerged(runtime: Any) -> bool:
    module = getattr(runtime, "module", None)
    return bool(getattr(module, "peft_config", None)) and not can_merge(module)


def _loss(model: ModelAdapter, data: Dataset) -> float:
    sample = data.take(slice(_CHECKED_TEXTS))
    labels = model.task.labels(sample, "the model's")
    return float(np.mean(model.task.exact_loss(model.predict(sample.inputs()), labels)))


def _plain(value: Any) -> Any:
    return sorted(value) if isinstance(value, set) else value
