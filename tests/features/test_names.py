from collections import Counter
from pathlib import Path

from neurorad.features.names import FEATURE_NAMES
from neurorad.features.reference import with_current_table


def test_there_are_121_distinct_names_in_eight_families():
    families = Counter(name.split("_")[0] for name in dict.fromkeys(FEATURE_NAMES))
    assert list(families.values()) == [20, 13, 18, 11, 11, 5, 32, 11]


def test_the_table_in_the_docs_is_current():
    page = (Path(__file__).parents[2] / "docs" / "features.md").read_text("utf-8")
    assert page == with_current_table(page), "run: python -m neurorad.features.reference docs/features.md"
