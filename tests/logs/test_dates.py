from datetime import datetime, timedelta

import pytest

from streambayes.logs.dates import choose_respelling


@pytest.mark.parametrize("hours", [range(60), range(60, 0, -1), range(500), [0, 30, 1, 31], [0]])
def test_a_column_is_respelled_alike_in_any_order_and_over_any_span(hours):
    times = [datetime(2026, 2, 27) + timedelta(hours=hour) for hour in hours]
    respell = choose_respelling([], "%d.%m.%Y")
    texts = [f"{time:%d.%m.%Y %H:%M:%S}" for time in times]
    assert list(map(datetime.fromisoformat, respell(texts))) == times
    *good, bad = respell([*texts, "31.02.2026 00:00:00"])
    assert list(map(datetime.fromisoformat, good)) == times
    assert bad.endswith("(as %d.%m.%Y)")
