"""The flags of each command."""

from pathlib import Path

from leakgauge_models import cli as both
from leakgauge_models.cli import LABEL, MODEL, REQUIRED, SEED, argument, flag, switch

_RANKINGS = "lgr, lt-iqr, loss, in-loss, out-loss, base-loss or random."
_DISGUISES = (
    "noise=0.05, brightness=0.9, pixel=1, blur=1 or mirror; a table by noise or cell=1; "
    "a text by prefix=16, words=2, noise or case."
)
_TARGETS = "A leakgauge service; or HOST:PORT/NAME or a URL for a model server."
_MODELS = "A model's file, folder or hub name, module:function, HOST:PORT[/NAME] or a URL."
_OUT = flag("out", Path, "DIR", "The folder to write.", REQUIRED)
_OTHERS = "Records that are not candidates; some methods need them."
_AUXILIARY = flag("auxiliary", str, "DATA", _OTHERS)
_TARGET = flag("target", str, "HOST:PORT", _TARGETS, REQUIRED)
_CLIENT = flag("client", str, "NAME", "Your name, where the service has no keys.")
_KEY = flag("api_key", str, "KEY", "Your key.", envvar="LEAKGAUGE_API_KEY")
_GATEWAY = (
    *(*both.TLS, both.HEADERS),
    flag("client_certificate", Path, "FILE", "Connect with TLS, showing this certificate."),
    flag("client_key", Path, "FILE", "Its key, where that is in another file."),
)
_ACCESS = _CLIENT, _KEY, both.OPERATOR_KEY, *_GATEWAY
_OWN_TRAINING = (
    flag("like", str, "MODEL", "Make references by cloning this estimator or Booster."),
    flag("trainer", str, "module:function", "Make references with function(x, y)."),
)
_WORKERS = flag("workers", int, "N", "Default: one a core, or one a GPU.", min=1)
_CLUSTER = flag("cluster", str, "ADDRESS", "Train references on this Dask scheduler.")
_BUDGET = flag("budget", int, "QUERIES", "Never send more than this.", min=0)
_FPR = flag("fpr", str, "RATE", "The false-positive rate to aim at.", "0.1%")
_PRICES = (
    flag("price", float, "AMOUNT", "The price of 1,000 queries."),
    flag("token_price", float, "AMOUNT", "The price of a million tokens."),
)
_ENCODING = flag(
    "encoding", str, "NAME", "For a text file with no byte-order mark. Default: UTF-8."
)
_DRY_RUN = switch("dry_run", "Give the cost; send no query.")

DEMO = (
    _OUT.replace(default=Path("leakgauge-demo")),
    SEED,
    switch("keep_serving", "Serve on the default ports, until Ctrl-C."),
)
AUDIT = (
    argument("model", str, "[MODEL]", _MODELS, None),
    flag("predictions", Path, "FILE", "In place of MODEL: the ids, and a column for each class."),
    flag("members", str, "DATA", "Its training set.", REQUIRED),
    flag("non_members", str, "DATA", "Like records that it never saw.", REQUIRED),
    *(_OUT, LABEL, both.ID),
    flag("person", str, "COLUMN", "Rows with the same value are one person."),
    flag("by", str, "COLUMN", "Also break leakage down by this column."),
    *(*_OWN_TRAINING, *both.RECIPE, _AUXILIARY),
    flag("epsilon", float, "E", "The ε that its training claims, to be tested."),
    both.DELTA,
    flag("canaries", int, "N", "Default: 1,000 where an ε is claimed.", min=0),
    flag("pairs", int, "N", "Pairs of references, or 0 to train nothing.", 8),
    flag("methods", list[str], "NAME", "In place of the usual ones.", spelt="method"),
    flag("top", str, "K|P%", "The size of the ranked runs.", "20%"),
    _FPR.replace(default="1%"),
    flag("prior", str, "SHARE", "Members among those whom an attacker would test.", "1%"),
    _BUDGET,
    flag("config", Path, "FILE.toml", "Serve with this disclosure, limits, monitor."),
    flag("images", int, "N", "Draw this many most exposed images.", 0),
    flag("fail_above", str, "SHARE", "Exit with 3 if more members are identified."),
    flag("fail_above_group", str, "SHARE", "Exit with 3 if more of any class or group are."),
    flag("fail_above_auc", float, "AUC", "Exit with 3 if the AUC is higher."),
    switch("accept_weak", "Let a gate pass with no references, unlike ones or a spent budget."),
    *(both.TASK, both.WEIGHTS, both.BASE, *_PRICES),
    *(*both.CELLS, _ENCODING, *MODEL, *_ACCESS, SEED, _WORKERS, _DRY_RUN),
)
_OF_HARDEN = {
    "epsilon": flag("epsilon", float, "E", "For a network: also try DP-SGD, to this ε."),
    "canaries": flag(
        "canaries", int, "N", "To test the new training. Default: 1,000 under DP-SGD.", min=0
    ),
    "pairs": flag("pairs", int, "N", "Pairs of references for each audit.", 8),
    "dry_run": switch("dry_run", "Give the plan and its time; write nothing."),
}
HARDEN = (
    *AUDIT[:5],
    flag("max_accuracy_drop", str, "SHARE", "Also of balanced accuracy, or of R².", "1%"),
    *(_OF_HARDEN.get(each.name, each) for each in AUDIT[5:]),
    _CLUSTER,
)
COMPARE = (
    argument(
        "reports", list[Path], "REPORT REPORT...", "Audits' folders or report.json, oldest first."
    ),
    _OUT,
    switch("fail_on_rise", "Exit with 3 if leakage rose by more than chance."),
)
RANK = (
    both.DATA,
    flag("out", Path, "REFS", "The folder to write, or to add to.", REQUIRED),
    *(*both.RECIPE, *both.PRIVACY, *_OWN_TRAINING, both.BASE, _AUXILIARY),
    flag("pairs", int, "N", "Default: 8, or as many as REFS has.", min=1),
    flag("ranking", str, "NAME", f"For ranking.csv: {_RANKINGS}", "lgr"),
    *(SEED, _WORKERS, _CLUSTER, *both.TABLE, _ENCODING, both.TASK, *MODEL[2:]),
)
ATTACK = (
    _TARGET,
    flag("method", str, "NAME", "learned, lira, loss, label-probe or another method.", REQUIRED),
    flag("out", Path, "RUN", "The folder to write."),
    flag("references", Path, "REFS", "A folder that `rank` wrote."),
    flag("data", str, "DATA", "Candidates, without references."),
    _AUXILIARY,
    flag("ranking", str, "NAME", f"{_RANKINGS} Default: lgr with references."),
    flag("ranking_references", Path, "REFS", "Rank with these, not with --references."),
    flag("top", str, "K|P%", "How many records to score. Default: all."),
    _BUDGET,
    flag("stop_after", int, "N", "Stop once this many are flagged.", min=1),
    _FPR,
    flag("threshold", float, "SCORE", "Flag scores from this up, whatever --fpr."),
    flag("non_members", str, "DATA", "Set the threshold by querying these records."),
    flag("rehearsals", int, "N", "Most records to score to set the threshold.", min=0),
    flag("reuse", list[Path], "RUN", "Do not pay again for this run's replies."),
    flag("disguise", str, "STEPS", f"Alter each record: {_DISGUISES}"),
    flag("repeats", int, "N", "Send each query N times, to average noise away.", 1, min=1),
    flag("cover", str, "DATA", "Ordinary records to send among the probes."),
    flag("cover_ratio", int, "N", "Cover queries for each probe. Default: 9 with --cover.", min=0),
    flag("clients", int, "N", "Spread the queries over this many clients.", 1, min=1),
    flag(
        "more_keys", str, "KEYS", "The other clients', with spaces.", envvar="LEAKGAUGE_MORE_KEYS"
    ),
    flag("wait", float, "SECONDS", "For a service that goes away mid-run.", 60, min=0),
    flag("iterations", int, "N", "A search's cap."),
    flag(
        "option", list[str], "NAME=VALUE", "A method's option, such as views=2 or calibrate=true."
    ),
    *(SEED, *_ACCESS, *both.TABLE, _ENCODING),
    *(both.TASK, both.BASE, *MODEL[:2], *MODEL[-2:], _DRY_RUN),
    switch("overwrite", "Replace a run in --out."),
)
REPORT = (
    argument("runs", list[Path], "RUN...", "Folders that `attack` wrote."),
    _OUT,
    flag("truth", Path, "CSV", "id,member for each candidate, to measure leakage."),
    _ENCODING,
    *_PRICES,
)
STUDY = (
    argument("file", Path, "STUDY.toml", "The grid of experiments."),
    _OUT,
    flag("only", list[str], "TITLE", "Run the experiments whose titles begin so."),
    flag("data", str, "DATA", "In place of the file's own `data`."),
    _AUXILIARY,
    flag("work", Path, "DIR", "For models and replies; studies can share it. Default: OUT/work."),
    _CLUSTER,
)
TRAFFIC = (
    *(_TARGET, both.DATA.replace(default="fashion-mnist:auxiliary"), LABEL, both.INPUT),
    _ENCODING,
    flag("queries", int, "N", "Default: each record once.", min=1),
    flag("per_second", float, "N", "The mean pace, in queries.", 10),
    *(SEED, _CLIENT.replace(default="ordinary"), _KEY, *_GATEWAY, *MODEL[:2], MODEL[-1]),
)
