"""The commands behind the stored examples, by the folder that each one writes."""

_TABLE = {"label": "outcome", "id": "patient"}
_MLP = "--arch", "mlp", "--epochs", 60
_FEW = {"pairs": 2, "workers": 1}
_RANKED = {"references": "refs-recipe", "fpr": "10%"}

SERVICE = '[limits]\nmax_rows = 10\nquota = 5000\n\n[monitor]\ntraining_records = "10/hour"\n'
REQUESTS_BEFORE_INTERRUPTION = 3

TARGETS = {
    "target": ("--data", "images.npz", *_MLP),
    "target-table": ("--data", "all.parquet", "--label", "outcome", "--id", "patient", *_MLP),
}
REFERENCES = {
    "refs-recipe": {
        "data": "images.npz",
        "auxiliary": "auxiliary.npz",
        "recipe": "target/recipe.json",
        **_FEW,
    },
    "refs-table": {"data": "all.parquet", "recipe": "target-table/recipe.json", **_TABLE, **_FEW},
    "refs-like": {"data": "train.csv", "like": "model.skops", **_TABLE, **_FEW},
    "refs-forest": {"data": "images.npz", "trainer": "forest.py:fit", **_FEW},
    "refs-net": {"data": "images.npz", "trainer": "net.py:fit", **_FEW},
}
FINISHED = {
    "run-lira": {"method": "lira", "top": 60, **_RANKED},
    "run-walk": {"method": "label-walk", "top": 30, **_RANKED},
    "run-hsja": {
        "method": "imia-hsja",
        "top": 3,
        "options": {"iterations": 2},
        "rehearsals": 0,
        **_RANKED,
    },
}
INTERRUPTED = {
    "cut-lira": {"method": "lira", "top": 60, **_RANKED},
    "cut-walk": {"method": "label-walk", "top": 30, **_RANKED},
}
AUDIT = {
    "model": "model.skops",
    "members": "train.csv",
    "non_members": "test.csv",
    "by": "ward",
    "fpr": "10%",
    "methods": ["lira", "label-walk"],
    "fail_above_auc": 0.99,
    **_TABLE,
    **_FEW,
}
