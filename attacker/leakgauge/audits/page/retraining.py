"""Which of the model's own settings to change, so that it learns less of single records."""

from leakgauge.audits.result import AuditResult

# Settings that hold a model back from learning single records, the most direct first.
_REGULARISERS = {
    "min_samples_leaf": "raise",
    "min_data_in_leaf": "raise",
    "min_child_samples": "raise",
    "min_child_weight": "raise",
    "n_neighbors": "raise",
    "num_leaves": "lower",
    "max_samples": "lower",
    "max_depth": "lower",
    "C": "lower",
    "alpha": "raise",
}


def reads_tokens(result: AuditResult) -> bool:
    return bool(result.service.spec.max_tokens or result.service.spec.is_language_model)


def how_to_retrain(result: AuditResult) -> str:
    known = [name for name in _REGULARISERS if name in result.settings][:2]
    if known:
        return " or ".join(_change(name, result.settings[name]) for name in known)
    if reads_tokens(result):
        return "remove repeated texts, and tune for fewer epochs or at a lower learning rate"
    if result.is_network:
        return "train for fewer epochs, with more weight decay, or with differential privacy"
    return "regularise it more, or train it with differential privacy"


def _change(name: str, now: object) -> str:
    if now is None or now == -1:
        return f"set a low {name}"
    shown = f"{now:g}" if isinstance(now, float) else str(now)[:20]
    return f"{_REGULARISERS[name]} {name} (now {shown})"
