"""The same key gives the same result on one device, on four, and across two processes."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import KEY, assert_trees_close, problem

import jaxdrop as jd


def launch(folder, *each):
    """Run a process for each list of arguments, and return what they saved."""
    command = [sys.executable, Path(__file__).with_name("on_mesh.py"), folder]
    direct = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    processes = [subprocess.Popen([*command, *arguments], env=direct) for arguments in each]
    try:
        assert [process.wait(timeout=280) for process in processes] == [0] * len(each)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return [jd.load(folder / f"results-{index}") for index in range(len(each))]


@pytest.mark.slow
def test_one_device_equals_four_and_equals_two_processes(tmp_path_factory):
    ((four, one),) = launch(tmp_path_factory.mktemp("simulated"), [])
    assert len(four) == 8
    assert_trees_close(four, one, 1e-5)

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    for results, _ in launch(tmp_path_factory.mktemp("cluster"), [port, "0"], [port, "1"]):
        assert len(results) == 3
        assert_trees_close(results, {name: one[name] for name in results}, 1e-5)


def test_bad_meshes_and_settings_are_named():
    net = jd.mlp((4,), 3)
    with pytest.raises(ValueError, match="mesh must be a Mesh"):
        jd.sample_ensemble(KEY, net, *problem(net, (2, 3)), mesh=4)
    with pytest.raises(ValueError, match=r"one entry a run.*\(2,\), \(3,\)"):
        jd.sweep(np.add, [1, 2], [1, 2, 3])
