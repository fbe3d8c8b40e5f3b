"""Data sets, the network, its training and its evaluation."""

import os

# Huge pages for torch's large tensors: page faults otherwise take a quarter of a step on a CPU.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
