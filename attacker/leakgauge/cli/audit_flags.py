"""The flags of the owner's commands: audit, harden and compare."""

from dataclasses import replace
from pathlib import Path

from leakgauge.cli import shared_flags as shared
from leakgauge_models.cli import shared_flags as both_programs
from leakgauge_models.cli.flags import Flag, Group, positional, switch

_REQUIRED = Group(
    "Required",
    Flag(
        "model",
        str,
        "MODEL",
        "The model: a file (.skops, .cbm, .onnx, .pt2 and others), a folder, a Hugging Face name, "
        "module:function, or the HOST:PORT[/NAME] or URL of a live endpoint, which may be on "
        "SageMaker, Azure ML or Vertex AI.",
        is_positional=True,
    ),
    Flag(
        "predictions",
        Path,
        "FILE",
        "In place of MODEL, a table of its saved outputs: the ids, and a column for each class.",
    ),
    Flag("members", str, "DATA", "The records that the model was trained on."),
    Flag(
        "non_members",
        str,
        "DATA",
        "Records of the same kind that it never saw, such as its test set. Without them, a "
        "stand-in is trained in the same way on most of the members, and audited in its place.",
    ),
    Flag("data", str, "FILE", "In place of those two, one table with all the records."),
    Flag(
        "split",
        str,
        "COLUMN",
        "The column of --data that says which rows were trained on, with values such as train, "
        "validation and test.",
    ),
    replace(shared.OUT, is_required=False),
    Flag(
        "settings",
        Path,
        "FILE.toml",
        'Read any of this command\'s flags from a file, as in fail-above = "5%", with the key '
        "model for MODEL. A flag that you type overrides the file. Its table [about] can put the "
        "model's purpose and owner on the page. docs/reference/settings.md has the rules.",
    ),
    note="Give a model, its records and --out, as flags or in a settings file.",
)
_DATA = Group(
    "Data",
    *both_programs.TABLE,
    Flag(
        "person",
        str,
        "COLUMN",
        "Where a person has several rows, the column that says whose each row is. Results then "
        "count people.",
    ),
    Flag("by", str, "COLUMN", "Also report leakage for each value of this column, such as sex."),
    shared.AUXILIARY,
    note=both_programs.FORMS_OF_DATA,
)
_MODEL = Group(
    "Model",
    both_programs.TASK,
    *both_programs.OUTPUT_OPTIONS,
    both_programs.WEIGHTS,
    both_programs.BASE,
    *both_programs.TRUST_OPTIONS,
    both_programs.MODEL_OPTION,
)


def _references(pairs_help: str) -> Group:
    return Group(
        "References",
        Flag("pairs", int, "N", pairs_help, default=8),
        *shared.OWN_TRAINING,
        *both_programs.RECIPE,
        shared.WORKERS,
        shared.CLUSTER,
        note=f"{shared.WHAT_REFERENCES_ARE} By default they copy MODEL's own kind and settings. "
        "Where those cannot be read, as from an ONNX file or an endpoint, say how to train them.",
    )


_ATTACK = Group(
    "Attack",
    Flag(
        "methods",
        list[str],
        "NAME",
        "Run this attack, such as learned, lira, rmia or loss, in place of the usual set. Can be "
        "repeated.",
        spelling="--method",
    ),
    Flag(
        "patterns",
        list[str],
        "REGEX",
        "Count what this regular expression matches, such as your patients' ids, among the "
        "personal items that a language model may recite. E-mail addresses, phone numbers and "
        "account numbers always count. Can be repeated.",
        spelling="--pattern",
    ),
    Flag(
        "fpr",
        str,
        "RATE",
        "The false-positive rate to aim at: the share of non-members that may be wrongly flagged "
        "as members.",
        default="1%",
    ),
    Flag(
        "top",
        str,
        "K|P%",
        "Some attacks save queries by testing only the records that the references rank as most "
        "exposed. This is how many, as a count or a share.",
        default="20%",
    ),
    shared.BUDGET,
    Flag(
        "config",
        Path,
        "FILE.toml",
        "Attack the model behind the defences in this service configuration, such as rounded "
        "scores or a quota, to see what they would change.",
    ),
)
_GATE_FLAGS = (
    Flag(
        "fail_above",
        str,
        "SHARE",
        "Fail if more than this share of the members is identified, such as 5%.",
    ),
    Flag(
        "fail_above_group",
        str,
        "SHARE",
        "Fail if more than this share of any class, or of any group of --by, is identified.",
    ),
    Flag(
        "fail_above_auc",
        float,
        "AUC",
        "Fail if the attack's AUC is higher than this. Guessing has an AUC of 0.5.",
    ),
    switch(
        "accept_weak",
        "Let a gate pass although the audit could have missed a leak, as when it has no "
        "references, they are unlike the model, or --budget or a quota cut it short.",
    ),
)
_EXIT_CODES = "The command exits with 3 if a gate fails, and with 1 if a gate cannot be judged."
_REPORT = Group(
    "Report",
    Flag(
        "prior",
        str,
        "SHARE",
        "The share of members among the people whom a real attacker would test. The report says "
        "how often an accusation would then be right.",
        default="1%",
    ),
    Flag("images", int, "N", "Draw this many of the most exposed training images.", default=0),
    *shared.PRICES,
)
_ENDPOINT = Group("Endpoint", *shared.ACCESS, note="These apply where MODEL is a live endpoint.")

AUDIT = (
    _REQUIRED,
    _DATA,
    _MODEL,
    _references(
        "Train up to twice this many references. With 0, none is trained, which is quick but "
        "finds less."
    ),
    _ATTACK,
    Group("Gates", *_GATE_FLAGS, note=f"A gate is a limit that can stop a release. {_EXIT_CODES}"),
    Group(
        "Testing a claim of differential privacy",
        Flag(
            "epsilon",
            float,
            "E",
            "A claim to be tested: the epsilon that the model's training is said to guarantee. "
            "The audit looks for more leakage than that allows. To train to an epsilon, use "
            "`leakgauge harden`.",
        ),
        both_programs.DELTA,
        Flag(
            "canaries",
            int,
            "N",
            "Test the training with this many canaries, which are made-up records that are "
            "planted in a trial run and then looked for. Default: 1,000 where there is a claim.",
            minimum=0,
        ),
    ),
    _REPORT,
    _ENDPOINT,
    Group(
        "Other",
        switch("dry_run", "Check the inputs, print the queries and the time to expect, and stop."),
        both_programs.SEED,
    ),
)

HARDEN = (
    _REQUIRED,
    Group(
        "Goals for the new model",
        Flag(
            "max_accuracy_drop",
            str,
            "SHARE",
            "The most accuracy, or R-squared, to give up, where 2% means from 90% to 88%. "
            "Balanced accuracy and ROC AUC may lose as much. So may the Brier score, or half as "
            "much for two classes. Default: 1%.",
        ),
        Flag(
            "keep",
            list[str],
            "NAME=LIMIT",
            "The most that one measure may get worse by, such as roc-auc=0.02. NAME is accuracy, "
            "balanced-accuracy, roc-auc, brier, log-loss or r2. For a language model it is loss, "
            "its held-out loss, by default 0.05. NAME=none lifts a limit. Can be repeated.",
        ),
        Flag(
            "cut_off",
            str,
            "[CLASS=]P",
            "Your decision threshold, such as 0.8 or approved=0.8. The report then says how many "
            "decisions the new model changes.",
        ),
        Flag(
            "epsilon",
            float,
            "E",
            "A goal to train to: also try a training that is differentially private with this "
            "epsilon, which is DP-SGD for a network and a private EBM for a table's estimator. To "
            "test a claim about the model that you have, use `leakgauge audit`.",
        ),
        both_programs.DELTA,
        Flag(
            "canaries",
            int,
            "N",
            "Test the training with at most this many canaries, which are made-up records that are "
            "planted in trial runs and then looked for. 0 turns that off. Default: 1,000.",
            minimum=0,
        ),
    ),
    _DATA,
    _MODEL,
    _references(
        "Train up to twice this many references for each audit. The least is 2. A LoRA adapter "
        "also takes 0, for weak audits that are far quicker."
    ),
    _ATTACK,
    Group("Gates", *_GATE_FLAGS, note=f"A gate is a limit on the new model. {_EXIT_CODES}"),
    _REPORT,
    _ENDPOINT,
    Group(
        "Other",
        switch("dry_run", "Check the inputs, print the plan and the time to expect, and stop."),
        both_programs.SEED,
    ),
)

COMPARE = (
    Group(
        "Required",
        positional(
            "reports",
            list[Path],
            "AUDIT AUDIT...",
            "Two or more audits, oldest first: their folders, or their report.json files.",
        ),
        shared.OUT,
    ),
    Group(
        "Gate",
        switch(
            "fail_on_rise",
            "Exit with 3 if leakage rose by more than chance, overall or in any group.",
        ),
    ),
)
