"""The figures of a model that passes or fails parts.

They come from a table of predictions that has `is_defect`, `defect_score` and `passed`.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from components.core.artifacts.evaluation import PassScore, Rate
from components.core.inference import statistics


def applies(rows: pd.DataFrame) -> bool:
    return "passed" in rows


def metrics(rows: pd.DataFrame) -> dict[str, float]:
    """Returns the metrics that these rows can measure. `auroc` needs good parts and defects."""
    has_defects, has_good = rows.is_defect.any(), not rows.is_defect.all()
    measured = {"auroc": has_defects and has_good, "caught": has_defects, "false_alarms": has_good}
    names = (name for name, is_measured in measured.items() if is_measured)
    return {name: round(float(parts(rows, name).sum()), 12) for name in names}


def are_right(rows: pd.DataFrame) -> pd.Series:
    """Says which parts get the right verdict: a good one passes, and a defect fails."""
    return rows.passed != rows.is_defect


def failures(rows: pd.DataFrame, metric: str) -> pd.Series:
    """Says whether each defect failed, for `caught`; or each good part, for `false_alarms`."""
    return ~rows.passed[rows.is_defect == (metric == "caught")]


def parts(rows: pd.DataFrame, metric: str) -> NDArray[np.float64]:
    """Returns each row's part of a metric, for a paired test. They add up to the metric."""
    if metric != "auroc":
        failed = failures(rows, metric)
        return np.asarray((failed / len(failed)).reindex(rows.index, fill_value=0), np.float64)
    shares, is_defect = _share_ranked_rightly(rows), rows.is_defect.to_numpy()
    # The good parts add nothing to the sum, but their luck must count in a test.
    luck = (shares - shares[is_defect].mean()) / (~is_defect).sum()
    return np.asarray(np.where(is_defect, shares / is_defect.sum(), luck))


def _share_ranked_rightly(rows: pd.DataFrame) -> NDArray[np.float64]:
    """Returns DeLong's placements: the share of the other kind that each row is on its side of."""
    scores, is_defect = rows.defect_score, rows.is_defect
    others_below = scores.rank() - scores.groupby(is_defect).rank()
    good_below = others_below / (~is_defect).sum()
    defects_above = 1 - others_below / is_defect.sum()
    return np.asarray(np.where(is_defect, good_below, defects_above))


def score(rows: pd.DataFrame) -> PassScore:
    defects, good = rows[rows.is_defect], rows[~rows.is_defect]
    return PassScore(
        auroc_interval=_auroc_interval(rows) if len(defects) and len(good) else None,
        caught=_rate(defects),
        false_alarms=_rate(good),
        by_kind={kind: _rate(own) for kind, own in defects.groupby("label")},
    )


def _rate(rows: pd.DataFrame) -> Rate:
    failed = ~rows.passed
    interval = statistics.interval(failed, rows.group)
    return Rate(failed=int(failed.sum()), count=len(rows), interval=interval)


def _auroc_interval(rows: pd.DataFrame) -> tuple[float, float]:
    """Returns Wilson's interval, with DeLong's variance summed over the groups."""
    own, is_defect = parts(rows, "auroc"), rows.is_defect.to_numpy()
    auroc = float(np.clip(own.sum(), 0, 1))
    deviations = statistics.by_group(own - is_defect * auroc / is_defect.sum(), rows.group)
    defects, good = (rows.group[side].nunique() for side in (is_defect, ~is_defect))
    # A sample with hardly a pair out of order shows no variance. So it counts for no more trials
    # than it would if the scores were random.
    trials = 3 * defects * good / (defects + good)
    if 0 < auroc < 1 and (variance := (deviations**2).sum()):
        trials = min(trials, auroc * (1 - auroc) / variance)
    return statistics.wilson(auroc, trials)


def chance_of_such_a_ranking(rows: pd.DataFrame) -> float:
    """Returns the p-value of a test that defects score higher. A group counts once on each side."""
    scores = rows.groupby(["is_defect", "group"]).defect_score.mean()
    return float(stats.mannwhitneyu(scores.loc[True], scores.loc[False], alternative="greater")[1])


def missed(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the defects that passed, the lowest score first."""
    return rows[rows.is_defect & rows.passed].sort_values("defect_score", kind="stable")


def false_alarms(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the good parts that failed, the highest score first."""
    failed = rows[~rows.is_defect & ~rows.passed]
    return failed.sort_values("defect_score", ascending=False, kind="stable")
