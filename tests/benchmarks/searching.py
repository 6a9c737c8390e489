"""Searches over the wire against ART and foolbox in process, on the same model and records."""

import logging

import loky
import numpy as np
import torch

import leakgauge
from benchmarks.ratios import fastest, show, take_turns, timed
from benchmarks.subject import ENFORCED, KEY, trained_target, watched_service
from leakgauge_models.data import load_data
from leakgauge_models.networks.network import Network

HSJA_ITERATIONS = 10
# A block would end a search. A dry run does all of its work.
DRY_RUN = f"{ENFORCED}dry_run = true\n"


class Counting(torch.nn.Module):
    def __init__(self, target, probabilities=False):
        super().__init__()
        self.model = Network.load(target / "model.safetensors").module.requires_grad_(False)
        self.rows, self.probabilities = 0, probabilities

    def forward(self, inputs):
        self.rows += len(inputs)
        logits = self.model(inputs.float())
        return logits.softmax(1) if self.probabilities else logits


def _for_art(model):
    from art.estimators.classification import PyTorchClassifier

    logging.getLogger("art").setLevel(logging.ERROR)
    return PyTorchClassifier(model, torch.nn.NLLLoss(), (1, 28, 28), 10, clip_values=(0, 1))


def _with_each_thread_count(name, side):
    """A peer gets every core, or one where that is faster."""

    def using(threads):
        return lambda: torch.set_num_threads(threads) or side()

    return {f"{name} (threads: {count})": using(count) for count in {1, loky.cpu_count()}}


def _compare(folder, options, work, unit, goal, records, speed_of, peers, method):
    records.save(data := folder / "searched.npz")
    service = watched_service(trained_target(folder), folder / method["method"], more=DRY_RUN)
    with service as (_, address, _), leakgauge.RemoteTarget(address, api_key=KEY) as remote:

        def ours():
            given = {"data": data, "out": folder / "run", "overwrite": True, **method}
            seconds, run = timed(lambda: leakgauge.attack(remote, **given))
            return speed_of(run) / seconds

        speeds = take_turns({"leakgauge": ours, **peers}, options.repeats)
    show(work, unit, speeds, fastest(speeds, peers), goal)


def simba(folder, options):
    from art.attacks.evasion import SimBA

    records, model = load_data("fashion-mnist").take(slice(500)), trained_target(folder)
    same = {"max_iter": 300, "epsilon": 0.05, "freq_dim": 28, "verbose": False}
    attack = SimBA(_for_art(Counting(model, probabilities=True)), **same)

    def art():
        # It takes one record at a time, so a tenth of them shows its speed.
        x, y = records.inputs(slice(0, None, 10)), np.eye(10)[records.y[::10]]
        return len(x) / timed(lambda: attack.generate(x, y))[0]

    peers = _with_each_thread_count("ART", art)
    work, method = ("imia-simba", "records a second", 15), {"method": "imia-simba"}
    _compare(folder, options, *work, records, lambda run: len(run.ids), peers, method)


def hop_skip_jump(folder, options):
    import foolbox
    from art.attacks.evasion import HopSkipJump

    records, model = load_data("fashion-mnist").take(slice(100)), Counting(trained_target(folder))
    x, y = torch.tensor(records.inputs()), torch.tensor(records.y).long()
    predicted = model.eval()(x).argmax(dim=1)
    starts = torch.stack([x[predicted != label][0] for label in y])

    def queries_a_second(work):
        model.rows = 0
        seconds, _ = timed(work)
        return model.rows / seconds

    def art():
        attack = HopSkipJump(_for_art(model), 512, max_iter=HSJA_ITERATIONS, verbose=False)
        return queries_a_second(lambda: attack.generate(x[:20].numpy()))

    def fool():
        attack = foolbox.attacks.HopSkipJumpAttack(steps=HSJA_ITERATIONS)
        wrapped = foolbox.PyTorchModel(model, (0, 1))
        return queries_a_second(lambda: attack.run(wrapped, x, y, starting_points=starts))

    peers = _with_each_thread_count("ART", art) | _with_each_thread_count("foolbox", fool)
    method = {"method": "boundary-hsja", "options": {"iterations": HSJA_ITERATIONS}}
    work = "HopSkipJump", "queries a second", 1.2
    _compare(folder, options, *work, records, lambda run: run.cost.queries, peers, method)
