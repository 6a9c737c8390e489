"""Names that are hard on a page: long, unbroken, in other scripts, or like markup."""

import pytest
from matplotlib import font_manager

JAPANESE = "慢性腎臓病のため透析を受けている患者"
ARABIC = "مرضى السكري من النوع 2"
HINDI = "मधुमेह के रोगी"
MARKUP = '</svg><script>alert("$x$")</script>'
UNBROKEN = "readmission_within_thirty_days_of_discharge_gradient_boosted_candidate_final"
# The longest that `[about]` allows, in the widest of scripts.
LONGEST_ABOUT = {
    "purpose": (JAPANESE * 12)[:200],
    "owner": (JAPANESE * 6)[:100],
    "membership_reveals": (JAPANESE * 12)[:200],
}


def skip_without_fonts():
    files = " ".join(font_manager.findSystemFonts())
    if "NotoSansCJK" not in files or "Lohit-Devanagari" not in files:
        pytest.skip("needs fonts: apt-get install fonts-noto-cjk fonts-lohit-deva")
