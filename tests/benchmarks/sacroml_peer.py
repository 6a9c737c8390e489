"""SACRO-ML's LiRA, as its user would run it. This script runs in that package's own environment.

Its arguments are a folder with a model and its two tables, and a number of shadow models. It prints
a line when the attack with default settings has written its report. It then scores the same shadow
models under every other setting, and saves all the scores.
"""

import itertools
import logging
import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sacroml.attacks import utils
from sacroml.attacks.likelihood_attack import LIRAAttack
from sacroml.attacks.target import Target

MODES = "offline", "offline-carlini", "online-carlini"


class KeepingSignals(LIRAAttack):
    def _compute_scores(self, *signals):
        self.signals = signals
        return super()._compute_scores(*signals)


def read(file):
    table = pd.read_csv(file)
    return table.drop(columns="label").to_numpy(), table["label"].to_numpy()


def main(folder, shadow_models):
    logging.disable()
    warnings.simplefilter("ignore")
    model = joblib.load(folder / "m.joblib")
    x_train, y_train = read(folder / "members.csv")
    x_test, y_test = read(folder / "non_members.csv")
    target = Target(model=model, X_train=x_train, y_train=y_train, X_test=x_test, y_test=y_test)
    out = folder / f"sacroml-{shadow_models}"
    attack = KeepingSignals(output_dir=str(out), n_shadow_models=shadow_models)
    attack.attack(target)
    print("finished", flush=True)

    utils.get_p_normal = lambda _: np.nan  # a slow test of normality, which no score depends on
    scores = {}
    for attack.mode, attack.fix_variance in itertools.product(MODES, (False, True)):
        pairs, _ = attack._compute_scores(*attack.signals)
        name = f"{attack.mode}, fixed variance" if attack.fix_variance else attack.mode
        scores[name] = np.array(pairs)[:, 1]  # the column that its own metrics use
    np.savez(out / "scores.npz", **scores)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
