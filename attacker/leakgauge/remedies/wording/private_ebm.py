"""What an owner must know of a private EBM that replaces her model."""

from collections.abc import Iterator

from leakgauge.remedies.result import HardenResult
from leakgauge_models.training.ebm_trainer import PrivateEbmTrainer


def paragraphs(result: HardenResult) -> Iterator[str]:
    """Says that the written model is of another type, and what it leaves out."""
    trainer = result.trainer
    if result.after is None or not isinstance(trainer, PrivateEbmTrainer):
        return
    text = (
        "The new model is another type of model than yours: a private EBM (explainable boosting "
        "machine). It keeps none of your preprocessing."
    )
    if trainer.public.ignored:
        text += f" It ignores {trainer.public.ignored} of the {trainer.public.width} columns."
    yield text


def how_to_call(result: HardenResult) -> Iterator[str]:
    """Says how a private EBM works, and how to load it."""
    trainer = result.trainer
    if not isinstance(trainer, PrivateEbmTrainer):
        return
    sentences = [
        "A private EBM adds up one noisy score for each column. Its bins and categories come from "
        "the non-members.",
        f'It is a scikit-learn Pipeline: load it with skops.io.load("{result.model_file}", '
        'trusted=["numpy.dtype"]), and give it the columns that your model takes.',
    ]
    if trainer.public.are_classes_numbered:
        sentences.append("Its predict gives a class's number, and predict_proba the probabilities.")
    if trainer.public.ignored:
        sentences.append(
            "The columns that it ignores hold dates, or values that too few non-members share, or "
            "nearly always one value."
        )
    yield " ".join(sentences)
