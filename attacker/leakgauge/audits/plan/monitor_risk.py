"""Which references give the risks, where the settings of --config have `monitor.risk`."""

from pathlib import Path

from leakgauge.audits import folder
from leakgauge.audits.plan.setup import AuditSetup


def named_risk_folder(setup: AuditSetup) -> Path | None:
    """Gives the folder that the settings name, if they name one."""
    named = (setup.policy or {}).get("monitor", {}).get("risk")
    return Path(named) if named else None


def own_risk_folder(setup: AuditSetup) -> Path | None:
    """Gives the audit's own references, where they take the place of the folder that is named.

    That folder may be of an earlier model, as in `harden`, or be the one that is being written.
    """
    named = named_risk_folder(setup)
    if named is None or setup.references.trainer is None:
        return None
    out = setup.options.out.resolve()
    if setup.references.matched or named.is_relative_to(out):
        return out / folder.REFERENCES
    return None
