"""The commands behind the further examples: hardening, comparisons, texts and blocks."""

TOKEN_QUOTA = 100_000
SERVICE = f"""members = "members.jsonl"

[limits]
token_quota = {TOKEN_QUOTA}

[monitor]
honest_share = 0.01

[enforce]
training_records = true
epsilon = 100
clients.exempt = {{ training_records = false }}
"""
AUDIT = {
    "model": "model.skops",
    "members": "members.csv",
    "non_members": "non_members.csv",
    "by": "ward",
    "fpr": "10%",
    "methods": ["lira"],
    "pairs": 2,
    "workers": 1,
}
HARDEN = {**AUDIT, "max_accuracy_drop": "20%"}
TEXT_REFERENCES = {"data": "texts.jsonl", "base": "base", "pairs": 2, "workers": 1}
TEXT_RUN = {"method": "lira", "references": "refs-text", "fpr": "10%"}
