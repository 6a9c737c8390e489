"""leakgauge.attack and leakgauge.estimate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leakgauge.common.entry_points import entry_point
from leakgauge.common.quantities import parse_rate
from leakgauge.methods import make_method
from leakgauge.methods.base import AttackContext
from leakgauge.rankings import RANDOM
from leakgauge.references import ReferenceFolder, References, Workers
from leakgauge.references.pretrained import PretrainedModel
from leakgauge.runs.folder import JOURNAL_FILE, Run
from leakgauge.runs.plan import Estimate, Plan, RunSettings
from leakgauge.runs.runner import Runner
from leakgauge.runs.tactics import USUAL_COVER_RATIO
from leakgauge.targets import Journal, Target
from leakgauge.targets.errors import ModelChanged
from leakgauge.targets.remote.transports import connected, load_for
from leakgauge_models.common import LeakgaugeError, exclusive_lock, gather, say
from leakgauge_models.data import TableOptions, load_auxiliary
from leakgauge_models.runtimes import ModelOptions

Where = Path | str


@entry_point
def attack(
    target: str | Target,
    *,
    method: str,
    out: Where,
    references: Where | None = None,
    data: Where | None = None,
    auxiliary: Where | None = None,
    label: str | None = None,
    id: str | None = None,
    table_options: Mapping[str, Any] | None = None,
    encoding: str | None = None,
    options: Mapping[str, Any] | None = None,
    ranking: str | None = None,
    ranking_references: Where | None = None,
    top: int | str | None = None,
    budget: int | None = None,
    stop_after: int | None = None,
    fpr: float | str = "0.1%",
    threshold: float | None = None,
    non_members: Where | None = None,
    reuse: Where | Sequence[Where] = (),
    disguise: str | None = None,
    repeats: int = 1,
    cover: Where | None = None,
    cover_ratio: int | None = None,
    clients: int = 1,
    base: Where | None = None,
    trust_remote_code: bool = False,
    rehearsals: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
) -> Run:
    """Scores the top of the ranking against a target, and stores and returns the run.

    Args:
        target: HOST:PORT, HOST:PORT/NAME, a URL, or a RemoteTarget, InferenceTarget or LocalTarget.
        method: learned, lira, loss, label-probe or another method.
        out: The folder to write. An interrupted run there goes on.
        references: A folder that `rank` wrote. It holds the candidates.
        data: The candidates, in place of `references`.
        auxiliary: With `data`, records that are not candidates.
        label: A table's column of labels.
        id: A table's column of ids.
        table_options: `input`, `text`, `missing` and `decimal`, for reading tables.
        encoding: That of text files with no byte-order mark, such as windows-1252.
        options: The method's options.
        ranking: By default lgr with references, and random without.
        ranking_references: Rank with this folder's references.
        top: How many records to score, as a count or a share such as "20%". By default all.
        budget: The most queries to send.
        stop_after: Stop once this many records are flagged.
        threshold: Flag scores from this up.
        non_members: Set the threshold by querying these records.
        reuse: Folders of runs whose Score replies need not be paid for again.
        disguise: Alter each record that is sent, such as by "noise=0.05" or "brightness=0.9".
        repeats: Send each query this many times, and average the replies.
        cover: Ordinary records to send among the probes. By default the auxiliary ones.
        cover_ratio: Cover queries for each probe. By default 9 with `cover`, and else none.
        clients: Spread the queries over this many clients.
        base: The Hugging Face model that a text model was fine-tuned from.
        trust_remote_code: Run the code that comes with that model.
        fpr: The false-positive rate to aim at, where no `threshold` is given.
        rehearsals: The most records to score on references, to set the threshold.
        seed: Decides every random choice.
        overwrite: Replace another run in `out`.
        progress: Show progress on standard error.
    """
    fpr, ranking = parse_rate(fpr), ranking or ("lgr" if references or ranking_references else None)
    settings, sources = _gathered(locals())
    busy = f"Another attack is writing {Path(out)}. Choose another --out."
    runner = Runner(progress, overwrite=overwrite, prechecked=False)
    with connected(target, base) as opened:
        plan = _plan(opened, settings, sources)
        with exclusive_lock(Path(out, ".lock"), busy):
            try:
                return runner.run(plan, opened, Path(out))
            except ModelChanged as changed:
                if reuse or not overwrite:
                    remedy = "leave out --reuse" if reuse else "start afresh with --overwrite"
                    raise ModelChanged(f"{changed} Serve the old one again, or {remedy}.") from None
                say(f"{changed} Starting afresh.", progress)
            Journal(Path(out, JOURNAL_FILE)).remove()
            return runner.run(_plan(opened, settings, sources), opened, Path(out))


@entry_point
def estimate(
    target: str | Target,
    *,
    method: str,
    references: Where | None = None,
    data: Where | None = None,
    auxiliary: Where | None = None,
    label: str | None = None,
    id: str | None = None,
    table_options: Mapping[str, Any] | None = None,
    encoding: str | None = None,
    options: Mapping[str, Any] | None = None,
    ranking: str | None = None,
    ranking_references: Where | None = None,
    top: int | str | None = None,
    budget: int | None = None,
    stop_after: int | None = None,
    threshold: float | None = None,
    non_members: Where | None = None,
    reuse: Where | Sequence[Where] = (),
    disguise: str | None = None,
    repeats: int = 1,
    cover: Where | None = None,
    cover_ratio: int | None = None,
    clients: int = 1,
    base: Where | None = None,
    trust_remote_code: bool = False,
) -> Estimate:
    """Works out what `attack` would cost. The target describes itself, and is sent no query.

    Args:
        target: HOST:PORT, HOST:PORT/NAME, a URL, or a RemoteTarget, InferenceTarget or LocalTarget.
        method: learned, lira, loss, label-probe or another method.
        references: A folder that `rank` wrote. It holds the candidates.
        data: The candidates, in place of `references`.
        auxiliary: With `data`, records that are not candidates.
        label: A table's column of labels.
        id: A table's column of ids.
        table_options: `input`, `text`, `missing` and `decimal`, for reading tables.
        encoding: That of text files with no byte-order mark, such as windows-1252.
        options: The method's options.
        ranking: By default lgr with references, and random without.
        ranking_references: Rank with this folder's references.
        top: How many records to score, as a count or a share such as "20%". By default all.
        budget: The most queries to send.
        stop_after: Stop once this many records are flagged.
        threshold: Flag scores from this up.
        non_members: Set the threshold by querying these records.
        reuse: Folders of runs whose Score replies need not be paid for again.
        disguise: Alter each record that is sent, such as by "noise=0.05" or "brightness=0.9".
        repeats: Send each query this many times, and average the replies.
        cover: Ordinary records to send among the probes. By default the auxiliary ones.
        cover_ratio: Cover queries for each probe. By default 9 with `cover`, and else none.
        clients: Spread the queries over this many clients.
        base: The Hugging Face model that a text model was fine-tuned from.
        trust_remote_code: Run the code that comes with that model.
    """
    settings, sources = _gathered(locals())
    with connected(target, base) as opened:
        return _plan(opened, settings, sources).estimate()


@dataclass(frozen=True)
class _Sources:
    """The files that a run reads."""

    references: Where | None
    data: Where | None
    auxiliary: Where | None
    ranking_references: Where | None
    non_members: Where | None
    cover: Where | None
    reuse: Where | Sequence[Where]
    table: TableOptions
    base: Where | None
    trust_remote_code: bool
    progress: bool = False


def _gathered(given: Mapping[str, Any]) -> tuple[RunSettings, _Sources]:
    values = {name: given[name] for name in RunSettings.model_fields if name in given}
    values |= {"options": given["options"] or {}, "ranking": given["ranking"] or RANDOM}
    if given["cover_ratio"] is None:
        values["cover_ratio"] = 0 if given["cover"] is None else USUAL_COVER_RATIO
    table = TableOptions.of(given["label"], given["id"], given["table_options"], given["encoding"])
    return RunSettings.checked(values), gather(_Sources, given, table=table)


def _plan(target: Target, settings: RunSettings, sources: _Sources) -> Plan:
    make_method(settings.method, settings.options, sources.references is not None)
    folder, table = None, sources.table
    if sources.references is not None and sources.data is None:
        if sources.auxiliary is not None:
            raise LeakgaugeError("With --references, give --auxiliary to `leakgauge rank` instead.")
        folder = ReferenceFolder(Path(sources.references))
        candidates, others = folder.candidates, folder.auxiliary
    elif sources.references is None and sources.data is not None:
        candidates = load_for(target, sources.data, table)
        others = load_auxiliary(sources.auxiliary, sources.data, candidates, table)
    else:
        raise LeakgaugeError("Give either --references REFS or --data DATA.")
    description, workers = target.describe(candidates), Workers(progress=sources.progress)
    other = sources.ranking_references
    scorers, rankers = (
        References.load(each, description.disclosure, None, workers) if each else References()
        for each in (folder, ReferenceFolder(Path(other)) if other else None)
    )
    known = load_auxiliary(sources.non_members, "", candidates, table)
    options = ModelOptions(trust_remote_code=sources.trust_remote_code)
    base = PretrainedModel.of(
        sources.base, options, description.spec, candidates, sources.progress, folder
    )
    context = AttackContext(candidates, others, scorers.with_base(base), settings.seed)
    cover = load_auxiliary(sources.cover, "", candidates, table)
    plan = Plan(
        settings, context, description, rankers, known, cover=cover, confirms_threshold=True
    )
    reuse = sources.reuse
    plan.reuse([*map(Path, [reuse] if isinstance(reuse, Path | str) else reuse)])
    return plan
