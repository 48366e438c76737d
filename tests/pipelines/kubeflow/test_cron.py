from datetime import UTC, datetime

import pytest

from components.core.errors import InputError
from pipelines.kubeflow import cron


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("10 10 * * *", "0 10 10 * * *"),
        (" */15\t0-6 1,15 JAN * ", "0 */15 0-6 1,15 jan *"),
        ("0 3 * * 7", "0 0 3 * * 0"),
        ("0 3 * * 5-7", "0 0 3 * * 0,5,6"),
        ("0 3 * * mon-fri", "0 0 3 * * 1,2,3,4,5"),
        ("0 3 5,*/15 * 1", "0 0 3 1,5,16,31 * 1"),
        ("@weekly", "0 0 0 * * 0"),
    ],
)
def test_five_fields_become_kubeflows_six(written, sent):
    assert cron.translated(written) == sent


@pytest.mark.parametrize(
    "written",
    ["", "0 0 3 * * *", "3 * * *", "60 * * * *", "0 0 30 2 *", "0 0 L * *", "*/0 * * * *"],
)
def test_what_kubeflow_would_misread_or_never_fire_is_refused(written):
    with pytest.raises(InputError, match="--cron"):
        cron.translated(written)


def test_the_next_three_times():
    times = cron.next_times(cron.translated("0 3 * * 7"), datetime(2027, 1, 3, 3, 0, 1, tzinfo=UTC))
    assert [f"{time:%m-%d %H:%M}" for time in times] == [
        "01-10 03:00",
        "01-17 03:00",
        "01-24 03:00",
    ]
