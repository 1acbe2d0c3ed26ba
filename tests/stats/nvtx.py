import sys

from jobs import finish, run_tests, skip, start

if len(sys.argv) < 4:
    skip("this build has no NVTX headers")


def ranges(ranks, script):
    output = finish(start(ranks, script, {"NVTX_INJECTION64_PATH": sys.argv[3]}))
    return [line.removeprefix("range ") for line in output.splitlines()]


def test_each_call_and_group_is_a_range():
    expected = ["0 Tutti allreduce 40", "0 Tutti barrier 0", "0 Tutti group 36"]
    assert ranges(2, "sum:10 barrier group") == 2 * expected


def test_the_background_thread_has_its_own():
    assert ranges(1, "group:1") == 2 * ["0 Tutti group 28"]


def test_a_missing_profiler_does_no_harm():
    assert finish(start(1, "barrier", {"NVTX_INJECTION64_PATH": "./missing.so"})) == ""


run_tests(globals())
