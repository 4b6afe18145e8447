"""When a copy fails, the message says whether the sandbox was the cause."""

import functools
import os
from dataclasses import replace
from pathlib import Path

import pytest

from tests.sandboxes import LAYERS, OVERLAYS, listening, run_copy
from tfscope.trials.copy import Failed


def failure_of(run, *arguments):
    with pytest.raises(Failed) as raised:
        run("-c", *arguments)
    assert "copy.log)" in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("sandbox", [*OVERLAYS, *LAYERS])
def test_a_download_that_was_refused_is_the_sandboxs_doing(run):
    with listening() as ((_, port), _):
        said = failure_of(
            run, f"import urllib.request as r; r.build_opener(r.ProxyHandler({{}})).open('http://127.0.0.1:{port}')"
        )
    assert f"is the cause: it did not let the job reach the server at 127.0.0.1 port {port}" in said
    assert "--allow-network" in said


@pytest.mark.parametrize("sandbox", [*OVERLAYS, *LAYERS])
@pytest.mark.parametrize(
    "job", ["1 / 0", "open('/no/such/data.csv')", "raise PermissionError(13, 'Permission denied', 'data.csv')"]
)
def test_the_jobs_own_fault_is_not_put_down_to_the_sandbox(run, job):
    assert "sandbox" not in failure_of(run, job).rpartition("copy.log)")[2]


@pytest.mark.parametrize("sandbox", LAYERS)
def test_a_file_that_native_code_could_not_find_again_is_the_sandboxs_doing(sandbox, tmp_path):
    path = str(tmp_path / "table")
    run = functools.partial(
        run_copy, replace(sandbox, diverts_reads=False), Path(__file__).parent, tmp_path / "copy.log"
    )
    said = failure_of(run, f"import pyarrow; open({path!r}, 'w').close(); pyarrow.OSFile({path!r})")
    assert f"is the cause: the job made {path}, but" in said


@pytest.mark.parametrize("sandbox", LAYERS)
def test_a_refusal_that_the_error_does_not_mention_is_only_suspected(run):
    job = "import socket, sys\ntry: socket.socket().bind(('127.0.0.1', 16010))\nexcept OSError: sys.exit('no server')"
    assert "but just before, that did not let the job listen on port 16010" in failure_of(run, job)


@pytest.mark.parametrize("sandbox", [*OVERLAYS, *LAYERS])
def test_a_refusal_that_the_job_survived_is_not_called_the_cause(run):
    job = "import socket, sys\ntry: socket.create_connection(('127.0.0.1', sys.argv[1]))\n"
    with listening() as ((_, port), _):
        said = failure_of(run, job + "except OSError as error: print(error)\n{}['rate']", port)
    assert "KeyError" in said and "does not point to" in said and "is the cause" not in said


@pytest.mark.parametrize("sandbox", [*OVERLAYS, *LAYERS])
def test_a_process_that_the_job_could_not_see_is_named(run):
    said = failure_of(run, f"import os; os.kill({os.getppid()}, 0)")
    assert f"is the cause: it did not let the job see or signal process {os.getppid()}" in said
