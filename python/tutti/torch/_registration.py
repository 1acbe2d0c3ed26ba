"""Chooses between the two forms in which PyTorch takes a backend that is written in Python."""

import torch

from tutti.torch._backend import Backend
from tutti.torch._bootstrap import GroupOptions
from tutti.torch._group import Group
from tutti.torch._process_group import ProcessGroup


def create_backend(group: GroupOptions, _pg_options: object) -> Group:
    # Older releases cannot call a backend's Python methods, or only some of them.
    form = Backend if torch.__version__ >= (2, 16) else ProcessGroup
    return form(group)
