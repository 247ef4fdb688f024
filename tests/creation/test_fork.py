"""The default random streams of forked children."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PRELUDE = """
import json, os
import ctensor as ct
from ctensor.random import random_sample

def draw():
    return [ct.rand(1).item(), random_sample(), ct.random.rand(), ct.initial_seed()]

def in_child(work=draw):
    reader, writer = os.pipe()
    if not os.fork():
        os.write(writer, json.dumps(work()).encode())
        os._exit(0)
    os.close(writer)
    os.wait()
    return json.loads(os.read(reader, 4096))
"""


def output_of(program):
    command = [sys.executable, "-W", "ignore", "-c", program]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def all_differ(draws):
    return all(len(set(column)) == len(draws) for column in zip(*draws, strict=True))


def test_children_of_an_unseeded_parent_differ():
    assert all_differ(output_of(PRELUDE + "print([draw(), in_child(), in_child()])"))


def test_children_of_a_seeded_parent_differ_and_repeat():
    program = """
def family(seed):
    ct.manual_seed(seed)
    return [in_child(), in_child(), in_child(in_child), in_child(in_child), draw()]

first, again, other = family(1), family(1), family(2)
ct.manual_seed(1)
print([first, again, other, draw()])
"""
    first, again, other, without_forks = output_of(PRELUDE + program)
    assert first == again
    assert all_differ(first + other)
    assert first[-1] == without_forks


def test_a_generator_of_ones_own_is_inherited():
    program = "own = ct.Generator(5); print([in_child(own.random), own.random()])"
    child, parent = output_of(PRELUDE + program)
    assert child == parent


@pytest.mark.peers
def test_data_loader_workers(torch):
    program = """
import torch, ctensor as ct

class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 2
    def __getitem__(self, _):
        return ct.rand(1).item()

ct.rand(1)
loader = torch.utils.data.DataLoader(Noise(), num_workers=2, multiprocessing_context="fork")
print([batch.item() for epoch in range(2) for batch in loader])
"""
    assert len(set(output_of(program))) == 4
