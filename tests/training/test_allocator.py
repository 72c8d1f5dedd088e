"""The gaps in glibc's heap. Each case has a process of its own, since the settings last as long as that does."""

import json
import platform

import pytest

from tests.support import finish, spawn

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The settings are glibc's.")

_PROGRAM = """
import ctypes, json, sys
from pclp_jax.training import allocator

libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
is_prepared, fill_gaps = json.loads(sys.argv[1])
if is_prepared:
    allocator.keep_freed_blocks()

def gaps_in_use():
    blocks = [libc.malloc(30_000) for _ in range(500)]
    for block in blocks:
        libc.free(block)
    return len(gaps.intersection(blocks))

with allocator.compiling(fill_gaps):
    gaps = set([libc.malloc(30_000) for _ in range(400)][::2])
    for gap in gaps:
        libc.free(gap)
in_a_step = gaps_in_use()
with allocator.compiling(fill_gaps):
    print(json.dumps([in_a_step, gaps_in_use()]))
"""


def gaps_in_use(is_prepared, fill_gaps):
    """Leaves 200 gaps, and counts those that are used again: during the steps, and during the next compilation."""
    return json.loads(finish(spawn("-c", _PROGRAM, json.dumps([is_prepared, fill_gaps]))))


def test_the_gaps_of_a_compilation_are_out_of_use_until_the_next_one():
    in_a_step, in_the_next_compilation = gaps_in_use(is_prepared=True, fill_gaps=True)
    assert in_a_step == 0
    assert in_the_next_compilation > 150


@pytest.mark.parametrize(("is_prepared", "fill_gaps"), [(False, True), (True, False)])
def test_gaps_stay_in_use_in_a_program_of_the_users_and_where_filling_is_not_asked_for(is_prepared, fill_gaps):
    assert min(gaps_in_use(is_prepared, fill_gaps)) > 150
