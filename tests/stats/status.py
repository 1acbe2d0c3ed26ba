"""What `tutti status` shows of running, hung and failed jobs."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from jobs import SCRIPTED_RANK, TUTTI, eventually, finish, kill, run_tests, start, started
from survey import await_one, column, enter_pid_namespace, status, table

NOBODY = 65534


def check_refusal(words, code, message):
    refusal = subprocess.run([TUTTI, "status", *map(str, words)], capture_output=True, text=True)
    assert refusal.returncode == code and message in refusal.stderr and not refusal.stdout, refusal


def test_no_job():
    assert status() == []
    assert "no Tutti job" in table()
    check_refusal(["12"], 1, "none of your jobs on this machine has process 12 as a rank")
    check_refusal(["train"], 2, "use --name")
    check_refusal(["--pid", "0"], 2, "the pid")
    check_refusal(["12", "13"], 2, "one pid")
    check_refusal(["--name="], 2, "cannot be empty")


def test_a_hung_job_goes_on_after_being_asked():
    job = start(3, "sums:4 fork 1@await sum:77")
    comm = await_one(number=[5, 4, 5], state=["waiting", "idle", "waiting"], waits_for=[1, None, 1])
    assert comm["name"] is None and f"communicator {comm['id']} of 3 ranks\n" in table()
    assert column(comm, "pid") == [process.pid for process in job]
    assert comm["ranks"][0]["call"] == "allreduce(count=77, f32, sum)"
    assert comm["held_up_by"] == [1] and not comm["circular_wait"] and comm["circle"] is None
    eventually(status, lambda comms: comms[0]["ranks"][0]["waiting_seconds"] > 0.1)
    text = table()
    assert "#5 allreduce(count=77, f32, sum)" in text and "after #4 allreduce(count=2" in text
    assert "Held up by rank 1, which is in no call" in text
    Path("go").touch()
    finish(job)
    assert status() == []


def test_ranks_that_join_over_tcp():
    start(3, "sums:4 1@await barrier", {"TUTTI_TRANSPORT": "tcp"})
    comm = await_one(number=[5, 4, 5], state=["waiting", "idle", "waiting"])
    assert comm["held_up_by"] == [1]


def test_stopped_ranks():
    job = start(2, f"sums:2 1@signal:{signal.SIGSTOP} barrier")
    await_one(stopped=[False, True], waits_for=[1, None], number=[3, 2])
    assert "Held up by rank 1, which is stopped" in table()
    job[0].send_signal(signal.SIGSTOP)
    assert await_one(stopped=[True, True])["ranks"][0]["call"] == "barrier()"
    for process in job:
        process.send_signal(signal.SIGCONT)
    finish(job)


def test_a_rank_that_never_comes_to_init():
    start(4, "barrier", only=[0, 3])
    assert column(await_one(state=["joining"] * 2), "rank") == [0, 3]
    assert "Not running on this machine: ranks 1-2\n" in table()


def test_a_failed_job():
    job = start(2, "barrier 1@await failing_sum:2 await")
    await_one(waits_for=[1, None], number=[2, 1])
    kill(job[1:])
    assert "rank 1" in await_one(state=["failed"])["ranks"][0]["error"]
    assert "Failed: " in table()


def test_threads_and_a_split():
    def has_come_to_the_receive(comms):
        waits = [r for comm in comms for r in comm["ranks"] if r["waits_for"] == 0]
        return len(comms) == 3 and any(r["call"] == "recv(count=1, u8, from=0)" for r in waits)

    start(1, "threads:4 split 0@recv:0 await")
    comms = eventually(status, has_come_to_the_receive)
    (first,) = (comm for comm in comms if comm["size"] == 4)
    assert [comm["parent"] for comm in comms if comm is not first] == [first["id"]] * 2


def test_a_cycle_through_two_communicators():
    for settings in {}, {"TUTTI_TRANSPORT": "tcp"}:
        job = start(2, "rejoin 0@first_barrier 1@sum:3", settings)
        comms = eventually(status, lambda comms: [c["circular_wait"] for c in comms] == [True] * 2)
        circle = comms[0]["circle"]
        assert circle == comms[1]["circle"] and circle.endswith(", which is the first")
        # Both wait as rank 0, since the second communicator has the ranks in reverse.
        calls = ["call 2: barrier()", "call 1: allreduce(count=3, f32, sum)"]
        for process, call in zip(job, calls, strict=True):
            (name,) = (comm["id"] for comm in comms if comm["ranks"][0]["pid"] == process.pid)
            wait = f"rank 0 (pid {process.pid}) waits in {call} on communicator {name} for rank 1"
            assert wait in circle
        assert table().count(f"for each other, in a circle: {circle}\n") == 2
        kill(job)


def test_names_stay_text():
    hostile = os.fsdecode(b'"a\\%s\n\x1b[2J\xff')
    shown = '"a\\%s??[2J?'
    names = {"NAME_0": hostile, "NAME_1": "é" * 100}
    start(2, "name:0 rejoin name:1 0@first_barrier 1@sum:3", names)
    comms = eventually(status, lambda comms: [c["circular_wait"] for c in comms] == [True] * 2)
    ids = {comm["name"]: comm["id"] for comm in comms}
    assert f'on communicator {ids[shown]} "{shown}" for rank 1' in comms[0]["circle"]
    assert f'on communicator {ids["é" * 100]} "{"é" * 22}..." for rank 1' in comms[0]["circle"]
    assert f'communicator {ids[shown]} "{shown}" of 2 ranks\n' in table()


def test_one_job_of_several():
    def names(*words):
        return sorted(comm["name"] or "" for comm in status(*words))

    # Only the first communicator has the name "all", and the others do not descend from it.
    job = start(4, "name:0 rejoin 3@name:1 split await", {"NAME_0": "all", "NAME_1": "again"})
    command = [TUTTI, "run", "-n", "2", "sh", "-c", '"$0" name:0 await; true', SCRIPTED_RANK]
    launcher = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"NAME_0": "all"})
    started.append(launcher)
    whole = ["", "", "again", "all"]
    eventually(names, lambda found: found == [*whole, "all"])
    assert names(job[0].pid) == names("--pid", job[1].pid) == names("--name", "again") == whole
    assert names(launcher.pid) == names("--name=all", launcher.pid) == ["all"]
    assert names("--name", "all") == names(os.getpid()) == names()
    check_refusal([launcher.pid, "--name", "again"], 1, 'and a communicator named "again"')
    Path("go").touch()
    finish(job)
    assert launcher.wait() == 0


def test_a_busy_job_is_read_whole():
    start(2, "sum:1 sums:2000000000")
    eventually(status, lambda comms: comms and min(column(comms[0], "number")) > 1)
    for _ in range(20):
        assert set(column(status()[0], "call")) <= {"allreduce(count=2, f32, sum)", None}


def copy_programs(name):
    """To where another user can run them."""
    Path().chmod(0o777)
    shutil.copy(Path(SCRIPTED_RANK).parents[1] / "lib/libtutti.so.0", ".")
    return shutil.copy(TUTTI, "./tutti"), shutil.copy(SCRIPTED_RANK, name)


def test_a_programs_name_stays_text():
    _, program = copy_programs(os.fsdecode(b'./a) T "\x1b[2J\xff'))
    start(2, "await", {"LD_LIBRARY_PATH": "."}, program=program)
    await_one(program=['a) T "?[2J?'] * 2, stopped=[False] * 2)
    assert "\x1b" not in table()


def test_users_see_only_their_own():
    if Path("/proc/self/uid_map").read_text().split()[2] == "1":
        print("  not run: it needs a second user")
        return
    tutti, program = copy_programs("./theirs")
    library = {"LD_LIBRARY_PATH": "."}
    other = {"user": NOBODY, "group": NOBODY}
    start(2, "await")
    start(3, "await", library, program=program, **other)
    text = eventually(lambda: table(tutti, env=library, **other), lambda t: t.count("idle") == 3)
    assert await_one(state=["idle"] * 2)["size"] == 2
    assert table(tutti, env=library, **other) == text and text.count("communicator") == 1


enter_pid_namespace()
run_tests(globals())
