"""What an owner must know of a private EBM that replaces her model."""

from collections.abc import Iterator

from leakgauge.remedies.result import HardenResult
from leakgauge_models.training.ebm_trainer import PrivateEbmTrainer


def paragraphs(result: HardenResult) -> Iterator[str]:
    """Says that the written model is of another type, and how to call it."""
    trainer = result.trainer
    if result.after is None or not isinstance(trainer, PrivateEbmTrainer):
        return
    public = trainer.public
    sentences = [
        "The new model is another type of model than yours: a private EBM (explainable boosting "
        "machine), which adds up one noisy score for each column. It keeps none of your "
        "preprocessing, and its bins and categories come from the non-members.",
        f'It is a scikit-learn Pipeline: load it with skops.io.load("{result.model_file}", '
        'trusted=["numpy.dtype"]), and give it the columns that your model takes.',
    ]
    if public.are_classes_numbered:
        sentences.append("Its predict gives a class's number, and predict_proba the probabilities.")
    if public.ignored:
        sentences.append(
            f"It ignores {public.ignored} of the {public.width} columns, which hold dates, or "
            "values that too few non-members share, or nearly always one value."
        )
    yield " ".join(sentences)
