import os
import random
import resource
import shutil
import signal
import time
from itertools import product
from pathlib import Path

from jobs import SCRIPTED_RANK, eventually, finish, kill, run_tests, start
from traces import calls, check_rows, load, skew

TRACED = {"TUTTI_TRACE": "trace.json"}
SKEW = 100000  # microseconds: on a loaded machine, even the quickest round trip may be slow


def test_every_call_of_threads_and_of_processes():
    script = "sums:50 sum:300000 barrier group group:1"
    for (processes, threads), transport in product([(3, ""), (1, "threads:3 ")], ["shm", "tcp"]):
        finish(start(processes, threads + script, TRACED | {"TUTTI_TRANSPORT": transport}))
        events = load()
        check_rows(events)
        assert {e["pid"] for e in events} == {0, 1, 2}
        for rank in range(3):
            sums = calls(events, "allreduce", rank)
            assert sorted(e["args"]["number"] for e in sums) == [*range(1, 52), *range(53, 63)]
            assert sum(e["args"]["bytes"] for e in sums) == 50 * 8 + 1200000 + 10 * 4
            assert all("algorithm" in e["args"] and "unfinished" not in e["args"] for e in sums)
            counts = [len(calls(events, name, rank)) for name in ("barrier", "send", "recv")]
            assert counts == [1, 6, 6]
        allowed = SKEW if transport == "tcp" else 5
        assert skew([e for e in calls(events) if "together" not in e["args"]]) < allowed


def test_rows_have_the_latest_name():
    quotes = '"' * 250 + "\\\n\udcff"
    names = {"NAME_0": "first", "NAME_1": quotes, "NAME_2": "tp"}
    finish(start(3, "name:0 group name:1 1@name:2 2@name:3 group", TRACED | names))
    events = load()
    check_rows(events)
    rows = [e for e in events if e["name"] == "thread_name"]
    assert len(rows) == len({(e["pid"], e["tid"]) for e in rows}) > 3
    endings = {(e["pid"], e["args"]["name"][len("rank 0 of 3 in 12345678") :]) for e in rows}
    assert endings == {(0, f' "{quotes[:-2]}??"'), (1, ' "tp"'), (2, "")}


def test_machines_with_other_clocks_are_aligned():
    """Files of their own start at different times, as machines' clocks would differ."""

    def machine(rank):
        late = f"sleep {rank % 3 / 2}; exec"
        return [
            "sh",
            "-c",
            f'{late} env TUTTI_MACHINE={rank % 3} TUTTI_TRACE={rank % 3}.json "$@"',
            "-",
        ]

    output = finish(start(5, "sums:20 stats split sums:2", prefix=machine))
    events = [event for name in "012" for event in load(f"{name}.json")]
    assert [len(calls(events, pid=rank)) for rank in range(5)] == [23] * 5
    first = [e for e in calls(events) if 2 < e["args"]["number"] <= 20]
    assert skew(first) < SKEW
    assert "sent tcp" in output and "received shm" in output and "operation send" not in output


def test_a_rank_keeps_its_pid_in_other_communicators():
    for step in "split", "rejoin":
        finish(start(4, f"{step} 0@nap:1 sums:3", TRACED))
        events = load()
        check_rows(events)
        names = [(e["pid"], e["args"]["name"]) for e in events if e["name"] == "process_name"]
        assert len(set(names)) == 4
        assert all(len(calls(events, "allreduce", rank)) == 3 for rank in range(4))
        assert all(len({e["tid"] for e in calls(events, pid=rank)}) == 2 for rank in range(4))


def test_a_second_run_keeps_the_first_as_old():
    Path("trace.json").touch()
    finish(start(4, "sums:1000", TRACED))
    finish(start(4, "barrier", TRACED))
    assert sorted((e["pid"], e["name"]) for e in calls(load())) == [*product(range(4), ["barrier"])]
    assert len(calls(load("trace.json.old"))) == 4000


def test_a_link_stays_a_link():
    Path("joined.json").write_text('{\n  "traceEvents": []\n}' + " " * 1000000)
    Path("link.json").symlink_to("joined.json")
    finish(start(2, "barrier", {"TUTTI_TRACE": "link.json"}))
    assert len(calls(load("joined.json"))) == 2


def test_other_files_are_not_overwritten():
    Path("config.json").write_text('{"layers": 12}')
    output = finish(start(2, "barrier", {"TUTTI_TRACE": "config.json"}), [1, 1])
    assert "something other than a trace" in output
    assert Path("config.json").read_text() == '{"layers": 12}'


def test_a_forked_child_does_not_keep_the_run_going():
    job = start(1, "sums:5 fork", TRACED)
    assert job[0].wait() == 0
    finish(start(1, "barrier", TRACED))
    Path("go").touch()
    finish(job)
    assert len(calls(load())) == 1


def test_a_killed_rank_loses_nothing():
    job = start(3, f"sums:200 1@signal:{signal.SIGKILL} failing_sum:2", TRACED)
    finish(job, [0, -signal.SIGKILL, 0])
    events = load()
    assert [len(calls(events, pid=rank)) for rank in range(3)] == [201, 200, 201]
    failed = [e for e in calls(events) if e["args"].get("failed")]
    assert sorted(e["pid"] for e in failed) == [0, 2]


def test_a_hung_call_shows():
    job = start(2, "sums:3 1@await barrier", TRACED)
    eventually(lambda: Path("trace.json").exists(), bool)
    eventually(Path("trace.json").read_text, lambda text: '"barrier"' in text)
    kill(job)
    (hung,) = calls(load(), "barrier")
    assert hung["pid"] == 0 and hung["args"]["unfinished"] and hung["args"]["waited_for"] == 1


def test_it_is_valid_whenever_all_are_killed():
    for _ in range(15):
        Path("trace.json").unlink(missing_ok=True)
        job = start(2, "sums:100000000", TRACED)
        eventually(lambda: Path("trace.json").exists(), bool)
        eventually(lambda: Path("trace.json").stat().st_size, lambda size: size > 30000)
        time.sleep(random.random() / 100)
        kill(job)
        for rank in range(2):
            numbers = {e["args"]["number"] for e in calls(load(), pid=rank)}
            assert numbers == set(range(1, len(numbers) + 1))


def test_a_full_disk_ends_the_trace_and_not_the_job():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200000, 200000))

    output = finish(start(1, "sums:5000", TRACED, preexec_fn=limit))
    assert output.count("this process's trace ends here") == 1
    assert 100 < len(calls(load())) < 5000


def test_a_switch_is_not_a_files_name():
    before = set(Path().iterdir())
    for value in "off", "0", " False\n":
        finish(start(1, "barrier", {"TUTTI_TRACE": value}))
    assert set(Path().iterdir()) == before
    for value, name in ("ON", "tutti-trace.json"), (" My trace.json\r\n", "My trace.json"):
        finish(start(1, "barrier", {"TUTTI_TRACE": value}))
        assert len(calls(load(name))) == 1


def test_a_bad_path_is_a_clear_error():
    os.mkfifo("pipe")
    for path, cause in [
        ("missing/%s.json", "No such file or directory"),
        (".", "Is a directory"),
        ("pipe", "not a regular file"),
    ]:
        output = finish(start(2, "barrier", {"TUTTI_TRACE": path}), [1, 1])
        assert "TUTTI_TRACE" in output and f'"{path}"' in output and cause in output


def test_all_ranks_hear_of_one_ranks_trouble():
    for value, message in ("missing/t.json", "rank 1 failed: cannot write"), ("", "or on none"):
        odd = ["env", f"TUTTI_TRACE={value}"]
        job = start(2, "barrier", TRACED, prefix=lambda rank, odd=odd: odd * rank)
        assert message in finish(job[:1], [1])
        finish(job[1:], [1])


def test_a_programs_name_stays_text():
    name = shutil.copy(SCRIPTED_RANK, os.fsdecode(b'./"}]}\\\n\x1b\xff\xc3\xa9%s'))
    library = {"LD_LIBRARY_PATH": str(Path(SCRIPTED_RANK).parents[1] / "lib")}
    finish(start(1, "barrier", TRACED | library, program=name))
    (label,) = (e["args"]["name"] for e in load() if e["name"] == "process_name")
    assert '"}]}\\???é%s' in label


run_tests(globals())
