"""A settings file fills the same options as the flags do, and passes over no key in silence."""

import inspect
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import leakgauge
from e2e import manual
from helpers import ROOT
from leakgauge import LeakgaugeError
from leakgauge.audits.read.settings import keys
from leakgauge.cli import app, program
from leakgauge.remedies.limits import Limits
from option_steps import audit_options
from remedy_steps import harden_options

USUAL = 'model = "m.skops"\nmembers = "in.csv"\nnon-members = "out.csv"\nout = "report"\n'
ONE_TABLE = 'model = "m.skops"\ndata = "all.csv"\nsplit = "part"\nout = "report"\n'
FLAGS = [
    (command, flag)
    for command in ("audit", "harden")
    for flag in program.commands[command].flags
    if flag.name != "settings"
]
# As they are typed. Any other flag takes a name, and is given one.
VALUES = {
    "decimal": ",",
    "encoding": "windows-1252",
    "task": "regression",
    "outputs": "logits",
    "classes": "no,yes",
    "model_option": "channels-last=true",
    "headers": "X-Team: $TEAM",
    "keep": "brier=0.02",
    **dict.fromkeys(["fpr", "prior", "top", "fail_above", "fail_above_group"], "7%"),
    **dict.fromkeys(["max_accuracy_drop", "cut_off"], "7%"),
    **dict.fromkeys(["epochs", "canaries", "pairs", "budget", "images", "seed", "workers"], "30"),
    **dict.fromkeys(["epsilon", "delta", "price", "token_price", "fail_above_auc"], "0.5"),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("LEAKGAUGE_API_KEY", "LEAKGAUGE_OPERATOR_KEY"):
        monkeypatch.delenv(variable, raising=False)


def written(text, name="audit.toml"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def read(text, **arguments):
    return audit_options(settings=written(text), **arguments)


class Stopped(Exception):
    """Carries what a command would have run."""


@pytest.fixture
def typed(monkeypatch):
    """Gives the options, and for harden the goal, that a command line makes."""

    def stop(*made):
        raise Stopped(*made)

    monkeypatch.setattr("leakgauge.audits.api.run_audit", stop)
    monkeypatch.setattr("leakgauge.remedies.api.run_harden", stop)

    def run(line):
        with pytest.raises(Stopped) as stopped:
            CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        return stopped.value.args

    return run


def test_the_keys_are_the_flags_and_the_arguments():
    flags = {"model" if flag.is_positional else flag.typed_as[2:] for _, flag in FLAGS}
    others = {
        "about",
        "audit",
        "harden",
        "table-options",
        "must-be-given",
        "import-from",
        "part-of",
    }
    assert {keys.spelt(name) for name in keys.KEYS} == flags | others

    audit, harden = (
        set(inspect.signature(f).parameters) for f in (leakgauge.audit, leakgauge.harden)
    )
    assert harden - set(keys.KEYS) == {"settings", "progress"}
    assert harden - audit == set(keys.ONLY_FOR_HARDEN)


@pytest.mark.parametrize(("command", "flag"), FLAGS, ids=lambda each: getattr(each, "name", each))
def test_a_key_does_what_its_flag_does(command, flag, typed):
    given = {"model": "m.skops", "members": "in.csv", "non-members": "out.csv", "out": "report"}
    key = "model" if flag.is_positional else flag.typed_as[2:]
    given[key] = True if flag.value_type is bool else VALUES.get(flag.name, "another.name")
    if key == "predictions":
        del given["model"]
    if key == "data":
        given = {"model": "m.skops", "data": "all.csv", "split": "part", "out": "report"}
    if key == "split":
        given = {"model": "m.skops", "data": "all.csv", "split": "another", "out": "report"}
    if key == "delta":
        given["epsilon"] = "1"
    words, lines = [], []
    for name, value in given.items():
        lines.append(f"{name} = true" if value is True else f"{name} = '{value}'")
        if name != "model":
            words.append(f"--{name}")
        if value is not True:
            words.append(value)

    from_file = typed(f"{command} --settings {written(chr(10).join(lines))}")
    from_flags = typed(f"{command} {shlex.join(words)}")

    # A flag gives a Path where the file gives a text.
    assert without_path_types(from_file) == without_path_types(from_flags)
    assert from_file[0].model.access.api_key == from_flags[0].model.access.api_key


def without_path_types(made):
    return repr(made).replace("PosixPath('another.name')", "'another.name'")


def test_keys_and_values_are_read_as_people_type_them():
    options = read(
        "\ufeff" + USUAL + 'Fail_Above = "5 %"\nfailAboveGroup = 0.1\n"--fail-above-auc" = "0.7"\n'
        'METHOD = "LiRA"\npairs = "4"\nbudget = 1e4\ntop = 500\nlabel = 2020\nmissing = -999\n'
        'accept-weak = "false"\ntls = "Yes"\nclasses = [0, 1]\n'
        "[Model_Options]\nChannels-Last = true\n"
        '[About]\nMembership-Reveals = """A stay\n  in hospital"""\n'
        '[About.Class-Names]\ntrue = "Readmitted"\n"0.0" = "Went home"\n'
    )
    assert (options.gate.share, options.gate.group_share, options.gate.auc) == (0.05, 0.1, 0.7)
    assert (options.methods, options.pairs, options.budget.queries) == (("lira",), 4, 10_000)
    assert (options.top, options.accept_weak, options.model.access.tls) == (500, False, True)
    assert (options.data.table.label, options.data.table.missing) == ("2020", ("-999",))
    assert (options.model.options.classes, options.model.options.channels_last) == (
        ("0", "1"),
        True,
    )
    assert options.about.membership_reveals == "A stay in hospital"
    assert options.about.class_names == {"1": "Readmitted", "0": "Went home"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('fail-abvoe = "5%"', "Unknown key 'fail-abvoe'. The nearest is 'fail-above'"),
        ('[abuot]\nowner = "x"', "Unknown table 'abuot'. The nearest is 'about'"),
        ('[gate]\nfail-above = "5%"', "Keys that are flags need no table"),
        ('[about]\nonwer = "x"', "Unknown key 'onwer' in [about]. The nearest is 'owner'"),
        ('[about]\nfail-abov = "5%"', "'fail-above', which goes above the first table"),
        ("[model-option]\npixel = 255", "in [model-option]. The nearest is 'pixels'"),
        ('settings = "other.toml"', "Unknown key 'settings'"),
        ('owner = "x"', "'owner' belongs in the table [about]"),
        ("pixels = 255", "'pixels' belongs in the table [model-option]"),
        *(
            (f'[{table}]\nfail-above = "5%"', f"'fail-above' is written after [{table}]")
            for table in ("about", "about.class-names", "harden", "audit", "keep", "model-option")
        ),
        ('[header]\nperson = "id"', "'person' is written after [header]"),
        ('[about.class-names]\nowner = "x"', "'owner' is written after [about.class-names]"),
        ("[harden]\nkepe = 1", "Unknown key 'kepe' in [harden]. The nearest is 'keep'"),
        ('fail-above = "5%"\nfail_above = "9%"', "fail-above is given twice"),
        ('method = "lira"\nmethods = ["loss"]', "method is given twice"),
        ('method = "lira"\nmethod = "loss"', "Give several values as a list"),
        ('classes = "a,b"\n[model-option]\nclasses = "b,a"', "classes is also given in"),
        ('[about.class-names]\n1 = "Yes"\ntrue = "No"', "one class is named twice"),
        ("fail-above = 5", "fail-above is '5'. Give a share such as 5%"),
        ("fail-above = 1", "Give a share such as 5%"),
        ("fail-above = false", "fail-above takes one text"),
        ('fail-above = ""', "fail-above is empty"),
        ("fail-above = 5%", "with any text or percentage in quotes"),
        ("fail-above-auc = nan", "takes a number"),
        ('accept-weak = "perhaps"', "accept-weak takes true or false"),
        ("pairs = 2.5", "pairs takes a whole number"),
        ("workers = 0", "workers takes a whole number from 1 up"),
        ('by = ["sex", "age"]', "by takes one text"),
        ("pairs =\u00a04", "no-break space"),
        ("```", "Remove the lines of backticks"),
        ("label = “outcome”", "Use straight quotes"),
        ('auxiliary = "data\\test.csv"', "a backslash starts an escape"),
        ('auxiliary = "C:\\Users\\me.csv"', "a backslash starts an escape"),
        ('[model-option]\nweights = "new\\net.pt"', "a backslash starts an escape"),
        ('pattern = "\\bMRN"', "holds a backspace"),
        ('about = "A model"', "about is a table"),
        ("epsilon = 3\nkeep = 'brier=0.01'", "Put it in the table [audit] or [harden]"),
        ("canaries = 30\n[harden]\nout = 'safer'", "Put it in the table [audit] or [harden]"),
        ("# " + "x" * 2**20, "larger than the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_refused_with_its_cause(text, message):
    with pytest.raises(LeakgaugeError, match=r"^audit\.toml") as refusal:
        read(USUAL + text)
    assert message in str(refusal.value)


def test_an_empty_file_is_refused_though_the_flags_would_do():
    with pytest.raises(LeakgaugeError, match="It holds no settings"):
        read("", model="m.skops", members="in.csv", out="report")


def test_a_refusal_repeats_no_secret():
    for line in ("api-key = hunter2", 'api-kye = "hunter2"', 'model-option = "hunter2"'):
        with pytest.raises(LeakgaugeError) as refusal:
            read(USUAL + line)
        assert "hunter2" not in str(refusal.value)


def test_a_flag_overrides_the_file_even_with_its_default_value(typed):
    written(USUAL + 'pairs = 2\nfpr = "5%"\nseed = 7\nmethod = ["lira", "loss"]\ntls = true')
    (options,) = typed("audit --settings audit.toml --pairs 8 --fpr 1% --method rmia")
    assert (options.pairs, options.fpr, options.methods) == (8, 0.01, ("rmia",))
    assert (options.seed, options.model.access.tls) == (7, True)


def test_an_argument_overrides_the_file_unless_it_is_none():
    text = USUAL + 'seed = 7\naccept-weak = true\nfail-above = "5%"'
    options = read(text, seed=0, accept_weak=False, fail_above=None)
    assert (options.seed, options.accept_weak, options.gate.share) == (0, False, 0.05)


def test_options_are_overridden_one_by_one(typed):
    written(USUAL + 'task = "regression"\nmissing = "?"\n[model-option]\npixels = 255\nbase = "a"')
    (options,) = typed(
        "audit --settings audit.toml --model-option task=classification --base b --decimal ,"
    )
    stated = options.model.options
    assert (stated.task, stated.pixels, stated.base) == ("classification", 255, "b")
    assert (options.data.table.missing, options.data.table.decimal) == (("?",), ",")


def test_a_flag_also_overrides_another_way_to_say_the_same():
    data = read(ONE_TABLE, members="a.csv", non_members="b.csv").data
    assert (data.members, data.non_members, data.data, data.split) == ("a.csv", "b.csv", None, None)
    data = read(USUAL, data="all.csv", split="part").data
    assert (data.members, data.non_members, data.data) == (None, None, "all.csv")
    assert read(USUAL, predictions="p.csv").model.model is None
    assert read(USUAL.replace("model", "predictions"), model="m.onnx").model.predictions is None
    training = read(USUAL + 'arch = "mlp"\nepochs = 3', like="m.skops").training
    assert (training.like, training.arch, training.epochs) == ("m.skops", None, None)


def test_members_alone_over_one_table_do_not_make_an_audit_of_the_recipe():
    with pytest.raises(LeakgaugeError, match="give both --members and --non-members"):
        read(ONE_TABLE, members="a.csv")


def test_a_flag_on_one_limit_lifts_no_other():
    written(USUAL + "[keep]\nbrier = 0.01\nAUC = 0.03\naccuracy = '4%'")
    _, goal = harden_options(settings="audit.toml", keep="roc-auc=0.02", max_accuracy_drop="2%")
    assert goal.limits == Limits.parse({"brier": 0.01, "roc-auc": 0.02}, "2%")


def test_one_file_serves_both_commands(capsys):
    text = USUAL + 'fail-above = "5%"\ncut-off = 0.8\n[audit]\nepsilon = 8\n'
    options = read(text + '[harden]\nout = "safer"\nepsilon = 2\ncanaries = 0', progress=True)
    assert (options.out, options.claim.epsilon, options.canaries) == (Path("report"), 8, None)
    assert "only for harden: cut-off" in capsys.readouterr().err

    options, goal = harden_options(settings="audit.toml")
    assert (options.out, goal.privacy.epsilon, options.canaries) == (Path("safer"), 2, 0)
    assert (options.gate.share, goal.cut_off.value) == (0.05, 0.8)


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        ("m.skops", "ci/m.skops"),
        ("../m.skops", "ci/../m.skops"),
        ("/models/m.skops", "/models/m.skops"),
        ("~/m.skops", str(Path.home() / "m.skops")),
        ("tuned\\test.onnx", "ci/tuned/test.onnx"),
        ("net.py:build", "ci/net.py:build"),
        ("tuned", "ci/tuned"),
        ("tuned/last", "ci/tuned/last"),
        ("only-here", "ci/only-here"),
        ("gpt2", "gpt2"),
        ("Qwen/Qwen2.5-0.5B", "Qwen/Qwen2.5-0.5B"),
        ("package.net:build", "package.net:build"),
        ("127.0.0.1:50051/name", "127.0.0.1:50051/name"),
        ("http://127.0.0.1:1/invocations", "http://127.0.0.1:1/invocations"),
    ],
)
def test_a_path_is_relative_to_the_file_and_a_name_is_left_alone(value, meant):
    Path("ci/tuned").mkdir(parents=True)
    Path("only-here").mkdir()
    text = f"model = '{value}'\nmembers = 'in.csv'\nnon-members = 'fashion-mnist:test'\nout = 'r'\n"
    file = written(text + f"model-option = ['base={value}', 'weights=w.pt']", "ci/audit.toml")
    options = audit_options(settings=file, auxiliary="typed.csv")
    assert (options.model.model, options.model.options.base) == (meant, meant)
    assert (options.model.options.weights, options.out) == ("ci/w.pt", Path("ci/r"))
    assert (options.data.members, options.data.non_members) == ("ci/in.csv", "fashion-mnist:test")
    assert options.data.auxiliary == "typed.csv"


def test_a_module_in_the_working_folder_is_not_taken_for_the_one_beside_the_file():
    written("", "ci/fitting.py")
    written("", "fitting.py")
    file = written(USUAL + "trainer = 'fitting:fit'", "ci/audit.toml")
    with pytest.raises(LeakgaugeError, match="the working folder has one of that name too"):
        audit_options(settings=file)


def test_a_key_can_come_from_a_variable(monkeypatch):
    text = USUAL + 'api-key = "${TEAM_KEY}"'
    with pytest.raises(LeakgaugeError, match="TEAM_KEY, which is unset"):
        read(text)
    assert read(text, api_key="typed").model.access.api_key == "typed"
    monkeypatch.setenv("TEAM_KEY", "hunter2")
    assert read(text).model.access.api_key == "hunter2"


def test_the_folder_must_come_from_somewhere():
    done = CliRunner().invoke(app, ["audit", "m.skops", "--members", "in.csv"])
    assert done.exit_code == 2 and "--out" in done.output
    with pytest.raises(LeakgaugeError, match="Give the folder to write"):
        read(USUAL.replace('out = "report"', ""))


def test_the_examples_in_the_manual_are_valid():
    blocks = manual.blocks_of(ROOT / "docs/reference/settings.md")
    first, for_both = (block.text for block in blocks if block.language == "toml")
    assert read(first).about.class_name("1") == "Readmitted"
    assert read(for_both).claim.epsilon == 8
    assert harden_options(settings="audit.toml")[1].privacy.epsilon == 3
