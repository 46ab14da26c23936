"""Run each asv benchmark once, at its smallest size: ``pytest bench``."""

import itertools
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from asv_runner._aux import update_sys_path
from asv_runner.discovery import disc_benchmarks

BENCHMARKS = str(Path(__file__).parent / "benchmarks")
update_sys_path(BENCHMARKS)


def smallest_cases():
    for benchmark in disc_benchmarks(BENCHMARKS):
        for index, case in enumerate(itertools.product(*benchmark.params)):
            if not case or case[0] == benchmark.params[0][0]:
                yield pytest.param(benchmark, index, id=f"{benchmark.name}({', '.join(case)})")


@pytest.mark.filterwarnings("ignore")  # peers warn as they please
@pytest.mark.parametrize(("benchmark", "index"), list(smallest_cases()))
def test_benchmark_runs(benchmark, index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    benchmark.set_param_idx(index)
    benchmark.set_cache(benchmark.do_setup_cache())
    if benchmark.do_setup():
        pytest.skip("its peer is not installed")
    try:
        result = benchmark.func(*benchmark._build_params())
    finally:
        benchmark.do_teardown()
    if benchmark.type == "track":
        assert abs(result) < float("inf")
    elif benchmark.func.__name__.startswith("timeraw_"):
        steps = [result] if isinstance(result, str) else reversed(result)
        subprocess.run([sys.executable, "-c", "\n".join(map(textwrap.dedent, steps))], check=True)
