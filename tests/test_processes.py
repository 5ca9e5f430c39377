"""Real processes agree with one. They are the two examples, and this file run as a worker."""

import pickle
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from stream_support import assert_same_model, pieces, sales

import jaxreg

EXAMPLES = Path(__file__).parents[1] / "examples"
FRAME = sales()


def work(address, index, folder):
    """Through the example's own start-up, after which the processes are joined."""
    runpy.run_path(str(EXAMPLES / "two_processes.py"))["work"](address, index)
    assert jax.process_count() == 2

    def own(*sources):
        return jaxreg.stream(sources[index], per_process=True)

    uneven = own(FRAME[:300], [folder / "late.parquet"])  # Only the second has the level "east".
    results = {"uneven": jaxreg.fit(uneven, "y"), "idle": jaxreg.fit(own([], pieces(FRAME)), "y")}
    results["score"] = jaxreg.score(results["uneven"], uneven).mse
    results["robust"] = jaxreg.summarize(results["idle"], own([], [FRAME]), cov="HC1").table
    try:
        jaxreg.fit(own(FRAME, FRAME.assign(size=np.nan)), "y")
    except ValueError as error:
        results["error"] = str(error)
    (folder / f"{index}.pickle").write_bytes(pickle.dumps(results))


def coefficient(name, printed):
    return float(re.search(rf"{re.escape(name)}\s+(\S+)", printed)[1])


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    FRAME[300:].to_parquet(folder / "late.parquet")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, address, str(i), folder], stdout=subprocess.PIPE
        )
        for i in range(2)
    ]
    try:
        printed = [worker.communicate(timeout=300)[0].decode() for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    return printed[0], [pickle.loads((folder / f"{i}.pickle").read_bytes()) for i in range(2)]


def test_the_example_finds_the_level_that_only_the_second_process_has(outcome):
    assert "3,500 rows" in outcome[0]
    assert coefficient("city[Pune]", outcome[0]) == pytest.approx(40, abs=0.3)


@pytest.mark.parametrize("case", ["uneven", "idle"])
def test_two_processes_agree_with_one(outcome, case):
    first, second = (results[case] for results in outcome[1])
    assert_same_model(first, jaxreg.fit(FRAME, "y"))
    np.testing.assert_array_equal(first.coef, second.coef)


def test_further_passes_cover_all_rows(outcome):
    model = jaxreg.fit(FRAME, "y")
    robust = jaxreg.summarize(model, FRAME, cov="HC1").table
    for results in outcome[1]:
        assert results["score"] == pytest.approx(jaxreg.score(model, FRAME).mse, rel=1e-10)
        np.testing.assert_allclose(results["robust"].stderr, robust.stderr, rtol=1e-10)


def test_a_bad_row_in_one_process_stops_both(outcome):
    first, second = (results["error"] for results in outcome[1])
    assert first == f"In process 1: {second}"
    assert "row 0, column 'size'" in second


@pytest.mark.slow
def test_the_map_and_reduce_example():
    command = [sys.executable, EXAMPLES / "map_reduce.py"]
    printed = subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=300
    ).stdout
    assert coefficient("shop[d]", printed) == pytest.approx(10, abs=0.3)


if __name__ == "__main__":
    work(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
