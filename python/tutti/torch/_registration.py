"""Chooses between the two forms in which PyTorch takes a backend that is written in Python."""

import torch

from tutti.torch._backend import Backend
from tutti.torch._bootstrap import GroupOptions
from tutti.torch._group import Group
from tutti.torch._process_group import ProcessGroup
from tutti.torch._reconfigure import ReconfigurableGroup


def create_backend(group: GroupOptions, pg_options: object) -> Group:
    if isinstance(pg_options, Group):  # the survivors of `shrink_group`
        return pg_options
    if getattr(group, "enable_reconfigure", False):
        return ReconfigurableGroup(group)
    # Older releases cannot call a backend's Python methods, or only some of them.
    form = Backend if torch.__version__ >= (2, 16) else ProcessGroup
    return form(group)
