"""The model under audit: a live endpoint, a model that the audit serves, or saved predictions."""

from leakgauge.audits.sources.base import Connect, ModelSource, MonitorSetup

__all__ = ["Connect", "ModelSource", "MonitorSetup"]
