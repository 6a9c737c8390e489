"""How often the monitor matches honest texts, and training texts under each disguise.

python studies/text_matching.py wikitext-2 FOLDER_WITH_valid.txt_AND_test.txt
python studies/text_matching.py banking77 FOLDER_WITH_train.csv
"""

import argparse
from pathlib import Path

import numpy as np
from text_targets import passages, questions

from leakgauge_models.inputs.disguises import Disguise, disguised_text
from leakgauge_models.inputs.words import SimilarTexts

DRAWS = {"wikitext-2": (passages, 1000), "banking77": (questions, 5000)}
DISGUISES = "case", "words=1", "words=2", "noise=0.3", "prefix=24", "prefix=12", "prefix=8"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=DRAWS)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    draw, count = DRAWS[arguments.name]
    texts = draw(arguments.data, 2 * count)["text"].tolist()
    random = np.random.default_rng(0)
    similar = SimilarTexts(texts[:count])
    sent = {"honest": texts[count:]}
    for name in DISGUISES:
        sent[name] = [disguised_text(text, Disguise.parse(name), random) for text in texts[:count]]
    for name, queries in sent.items():
        print(f"{name:10} {(similar.matched(queries) > 0).mean():7.1%}")
