import time

from hypothesis import given
from hypothesis import strategies as st

from helpers import Linear
from leakgauge_service.log.query_log import Entry, open_log, read_entries
from leakgauge_service.refusals import Outcome

DAY = 86_400
requests = st.tuples(st.sampled_from("ab"), st.integers(1, 9), st.booleans(), st.booleans())


@given(st.lists(requests, max_size=20))
def test_forgetting_never_changes_what_was_spent(tmp_path_factory, history):
    spent = {}
    with open_log(tmp_path_factory.mktemp("retention") / "log") as log:
        for now, (client, rows, answered, forget) in enumerate(history):
            outcome = Outcome.OK if answered else Outcome.INVALID
            log.append(Entry("score", now, client, rows=rows, outcome=outcome, alarms={"rule": 1}))
            spent |= {client: spent.get(client, 0) + rows} if answered else {}
            if forget:
                assert log.forget_some(before=now + 1) and not [*read_entries(log.path)]
            assert log.queries_by_client() == spent


def test_old_entries_leave_the_file_and_still_count(serve, tmp_path):
    with open_log(path := tmp_path / "log") as log:
        for age in [31] * 2500 + [29]:
            log.append(Entry("score", time.time() - age * DAY, "app", f"run-of-age-{age}", rows=2))
    running = serve(Linear([1.0]), log=path, retention_days=30, limits={"quota": 6000})
    assert [entry["run"] for entry in read_entries(path)] == ["run-of-age-29"]
    assert running.core.allowances.quota_remaining("app") == 998
    assert not any(b"run-of-age-31" in file.read_bytes() for file in tmp_path.glob("log*"))
