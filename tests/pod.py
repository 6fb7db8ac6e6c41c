"""Runs `pod.py MODULE FLAGS…` as a host whose two ids disagree, as they do on a TPU pod.

There, `jax.process_index()` follows the chips. On CPUs it is the number that `jax.distributed` was
given, so this shifts it by one.
"""

import runpy
import sys
from pathlib import Path

import jax
from jax._src import xla_bridge

make_client = xla_bridge.xla_client.make_cpu_client


def shifted(*, node_id, num_nodes, **options):
    return make_client(node_id=(node_id + 1) % num_nodes, num_nodes=num_nodes, **options)


def initialize(start=jax.distributed.initialize, **options):
    start(**options)
    assert jax.process_index() != options["process_id"]


xla_bridge.xla_client.make_cpu_client = shifted
jax.distributed.initialize = initialize
sys.path[0] = str(Path.cwd())
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
