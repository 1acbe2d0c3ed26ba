from pathlib import Path

from jobs import finish, run_tests, start
from traces import calls, load


def test_a_long_run_keeps_its_latest_calls_in_bounded_space():
    count = 450000
    output = finish(start(1, f"sums:{count}", {"TUTTI_TRACE": "trace.json"}))
    assert output.count("new events now replace its oldest ones") == 1
    assert Path("trace.json").stat().st_size <= 64 << 20
    events = load()
    numbers = sorted(e["args"]["number"] for e in calls(events))
    assert 250000 < len(numbers) < count
    assert numbers == list(range(count - len(numbers) + 1, count + 1))
    assert any(e["name"] == "thread_name" for e in events)


run_tests(globals())
