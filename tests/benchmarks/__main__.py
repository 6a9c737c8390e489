"""make bench, or some of it: make bench BENCH="serving simba --repeats 5"."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    adapting,
    audits,
    black_boxes,
    disguises,
    fine_tuning,
    generation,
    growth,
    harden_images,
    harden_tables,
    hardening,
    language_models,
    matching,
    misread,
    neighbours,
    private_tables,
    recipes,
    rest,
    risks,
    searching,
    serving,
    training,
    weights,
    whole_audits,
    worst_requests,
    wrong_splits,
)
from leakgauge import LeakgaugeError

PARTS = {
    "mlp": training.mlp_references,
    "cnn": training.cnn_references,
    "serving": serving.serving,
    "rest": rest.rest,
    "language-model": language_models.scoring,
    "generation": generation.generation,
    "worst-requests": worst_requests.worst_requests,
    "training-records": matching.training_records,
    "timing": matching.timing,
    "disguises": disguises.aimed_disguises,
    "weights": weights.weights,
    "simba": searching.simba,
    "hsja": searching.hop_skip_jump,
    "candidates": growth.candidates,
    "tables": growth.tables,
    "memory": growth.service_memory,
    "calibration": audits.calibration,
    "misread": misread.misread_audits,
    "wrong-splits": wrong_splits.wrong_splits,
    "black-boxes": black_boxes.black_boxes,
    "black-box-gates": black_boxes.black_box_gates,
    "recipes": recipes.recipe_audits,
    "risk": risks.risk,
    "neighbours": neighbours.neighbours,
    "matched": audits.matched_references,
    "resnet18": fine_tuning.resnet18,
    "banking77": fine_tuning.banking77,
    "sacroml": whole_audits.against_sacroml,
    "large-audit": whole_audits.large_audit,
    "harden": harden_tables.tables,
    "harden-images": harden_images.images,
    "dp-sgd": hardening.dp_sgd,
    "harden-ebm": private_tables.private_ebm,
    "adapting": adapting.adapting,
    "compare": hardening.comparisons,
}

parser = argparse.ArgumentParser("make bench")
parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--cifar10", default="cifar10", metavar="DATA", help="its training split")
parser.add_argument(
    "--images", default="fashion-mnist", metavar="DATA", help="for dp-sgd and harden-images"
)
parser.add_argument("--texts", metavar="FILE.jsonl", help="for language-model; default: made up")
parser.add_argument("--banking77", type=Path, metavar="DIR", help="with its train.csv")
parser.add_argument("--tables", type=Path, metavar="DIR", help="the four real tables")
parser.add_argument("--only", default="", metavar="TEXT", help="only the cases named so")
parser.add_argument("--seed", type=int, default=0, help="the first, for harden-images")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"there is no part {min(unknown)}")
with TemporaryDirectory() as folder:
    for name in options.parts or PARTS:
        try:
            PARTS[name](Path(folder), options)
        except LeakgaugeError as error:
            print(f"{name}: NOT MEASURED. {error}")
