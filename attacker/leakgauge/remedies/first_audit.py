"""The audit of the owner's model, which a resumed `harden` need not make again."""

from leakgauge.audits.runner import AuditRunner
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.remedies.folder import BEFORE, HardenFolder
from leakgauge.reports.about import About


def first_audit(folder: HardenFolder, audit: AuditRunner) -> StoredAudit:
    """Gives the audit in before/. It is written again if the owner's words have changed."""
    if folder.has_audit(audit.identity):
        stored = StoredAudit.read(folder.path / BEFORE, BEFORE)
        if not _has_words(stored, audit.setup.options.about):
            folder.note_audit(None)
    return folder.first_audit(audit)


def _has_words(stored: StoredAudit, about: About) -> bool:
    """An audit keeps the plain names only of the classes that are large enough to name."""
    own = stored.figures.about
    named = [group.name for group in stored.figures.groups.get("class", ())]
    names_agree = all(own.class_name(name) == about.class_name(name) for name in named)
    return names_agree and own.facts() == about.facts()
