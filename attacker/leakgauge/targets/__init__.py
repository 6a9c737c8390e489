"""The client's only route to a model."""

from leakgauge.targets.base import (
    Access,
    Description,
    Exposure,
    Pending,
    Rate,
    Reply,
    Target,
    Traffic,
)
from leakgauge.targets.budgeted import BudgetedTarget
from leakgauge.targets.journal import Journal, JournalHeader
from leakgauge.targets.local import ModelTarget
from leakgauge.targets.reply_cache import ReplyCache
