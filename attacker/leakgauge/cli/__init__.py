"""leakgauge. Commands import their work late, so that --help need not wait for it."""

from leakgauge.cli import commands
from leakgauge.cli.attack_command import attack
from leakgauge.cli.audit_command import audit
from leakgauge_models.common.console import new_app, run_app

app = new_app(
    "Measure how many queries it takes to learn who was in a model's training set, "
    "and whether its owner would notice. Start with: leakgauge demo"
)
for command in (
    commands.demo,
    audit,
    commands.rank,
    attack,
    commands.report,
    commands.study,
    commands.traffic,
):
    app.command()(command)


def main() -> None:
    run_app(app)
