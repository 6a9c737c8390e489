"""Training texts in the monitor, and the disguises that try to hide them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge_models.inputs import Disguise
from leakgauge_models.inputs.words import SimilarTexts
from leakgauge_service.log.query_log import Entry
from text_models import dataset, sentences
from watching import monitoring

MEMBERS = sentences(300, 1, (8, 40))
INDEX = SimilarTexts(MEMBERS)


def watched(monitor, texts, client="a"):
    data, entry = dataset(texts), Entry("score", 0.0, client)
    monitor.observe(entry, monitor.begin(data.kind.fingerprints(data.x), data.x))
    return entry


@given(
    st.integers(0, 299), st.lists(st.tuples(st.sampled_from("+-="), st.integers(0, 99)), max_size=2)
)
def test_any_two_words_may_be_added_dropped_or_changed(row, edits):
    words = MEMBERS[row].split()
    for edit, place in edits:
        place %= len(words)
        words[place : place + (edit != "+")] = ["new"] * (edit != "-")
    ((_, records),) = INDEX.pairs([" ".join(words)])
    assert records.tolist() == [row]


@pytest.mark.parametrize(
    "alter",
    [
        str.upper,
        lambda text: "\n " + text.replace(" ", "\u00a0 \t"),
        lambda text: text.replace(" ", ""),
        lambda text: text.replace("a", "á\u200b").replace(".", "?!"),
    ],
)
def test_spelling_hides_no_training_text(alter):
    with monitoring(dataset(MEMBERS).spec, dataset(MEMBERS)) as monitor:
        entry = watched(monitor, [MEMBERS[0], *map(alter, MEMBERS[1:50]), *sentences(200, 2)])
    assert (entry.training_record_hits, entry.training_record_near_matches) == (1, 50)
    assert "training-records" in entry.alarms


def test_a_part_matches_from_twelve_words_and_text_without_spaces_by_its_characters():
    long = [text for text in MEMBERS if len(text.split()) > 25]
    assert INDEX.matched([" ".join(text.split()[:12]) for text in long]).all()
    assert not INDEX.matched([" ".join(text.split()[:6]) for text in long]).any()
    assert INDEX.matched([f"Please continue this text for me now: {text}" for text in long]).all()
    japanese = SimilarTexts(["私の口座番号を忘れてしまいました"])
    assert japanese.matched(
        ["私の口座番号を忘れてしまった", "今日は天気がいいですね"]
    ).tolist() == [1, 0]


def test_a_match_owes_nothing_to_other_training_texts():
    queries = [" ".join(text.split()[n % 7 :]) for n, text in enumerate(MEMBERS[:60])]
    alone = [SimilarTexts([MEMBERS[n]]).matched([query])[0] for n, query in enumerate(queries)]
    assert INDEX.matched(queries).tolist() == alone
    assert 0 < sum(alone) < len(alone)


def test_ordinary_texts_show_how_often_an_honest_one_matches():
    ordinary = dataset([*sentences(180, 3), *map(str.lower, MEMBERS[:20])])
    with monitoring(ordinary.spec, dataset(MEMBERS), ordinary) as monitor:
        assert monitor.design.records.measured_share == 0.1
        assert monitor.design.records.predicted_share == 0
        long = sentences(1, 4, (90, 91))[0]
        assert watched(monitor, sentences(200, 5)).near_duplicates <= 1
        assert watched(monitor, [f"{long} {n}" for n in range(9)]).near_duplicates == 8


def test_formulaic_texts_raise_no_false_alarm_without_ordinary_data():
    def traffic(seed):
        made = sentences(400, seed)
        return [f"Why has my new card not come yet {t[:6]}" for t in made[:120]] + made[120:]

    members = dataset([*dict.fromkeys(traffic(1))])
    with monitoring(members.spec, members) as monitor:
        honest = watched(monitor, np.random.default_rng(0).permutation(traffic(2)).tolist())
        assert honest.training_record_near_matches == 120
        assert not {"training-records", "all-clients"} & {*honest.alarms}
        assert "training-records" in watched(monitor, members.texts, "prober").alarms


def test_disguises_of_text():
    data = dataset(["One  two three, four five.", "alone", "東京の天気"])

    def disguised(steps):
        return data.disguised(Disguise.parse(steps), 0).texts

    assert disguised("prefix=3") == ["One  two three,", "alone", "東京の"]
    assert disguised("case")[:2] == ["one  two three, four five.", "Alone"]
    for steps, left in {"words=2": 3, "noise=0.05": 4, "noise=1": 1}.items():
        first, second, _ = disguised(steps)
        assert np.isin(first.split(), data.texts[0].split()).all()
        assert (len(first.split()), second) == (left, "alone")
