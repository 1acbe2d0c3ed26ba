"""Makes PyTorch build Tutti's backend wherever it would build Gloo's, and still call it "gloo"."""

import functools
import inspect
import os
import socket
import sys
import threading
import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

import tutti
from tutti.torch._bootstrap import GroupOptions, group_options
from tutti.torch._mixed import MixedGroup, replace_group
from tutti.torch._registration import create_backend

_PLUGIN = "tutti_as_gloo"


def _forward_interfaces() -> None:
    """Runs for each group, since scripts set the variable just before they make one."""
    listed = os.environ.get("GLOO_SOCKET_IFNAME", "").replace(",", " ").split()
    if not listed or os.environ.get("TUTTI_IFACE", "").strip():
        return
    for name in listed:
        try:
            socket.if_nametoindex(name)
        except OSError:
            known = ", ".join(name for _, name in socket.if_nameindex())
            raise tutti.ArgumentError(
                f'GLOO_SOCKET_IFNAME names "{name}", but this host\'s interfaces are {known}'
            ) from None
    # Whole names, not prefixes. Bypassing os.environ leaves there only what the user has set.
    os.putenv("TUTTI_IFACE", "=" + ",".join(listed))


def _create(group: GroupOptions, pg_options: object = None) -> Any:
    _forward_interfaces()
    return create_backend(group, pg_options)


def _create_beside(others: dist.ProcessGroup, global_ranks: list[int], timeout: timedelta) -> Any:
    store = dist.PrefixStore("gloo/", others.get_group_store())
    options = group_options(store, others.rank(), others.size(), others.group_name, timeout)
    options.global_ranks_in_group = global_ranks
    own = _create(options)
    own._set_group_desc(others.group_desc)
    return own


def _gloo_devices(group: dist.ProcessGroup) -> list[bool]:
    """For each of the group's device types, whether it was made for Gloo."""
    pairs = c10d._world.pg_backend_config.get(group, "").split(",")
    return [pair.endswith(":gloo") for pair in pairs]


def _answer_as_gloo(method: Callable[[dist.ProcessGroup], str]) -> Callable[..., str]:
    """In Python only: DDP's C++ casts the backend of a group named "gloo" to Gloo's class."""

    def name(group: dist.ProcessGroup) -> str:
        return dist.Backend.GLOO if all(_gloo_devices(group)) else method(group)

    return name


def _redirect(new_group: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the function that makes all groups, in which older releases have Gloo written out."""
    signature = inspect.signature(new_group)

    @functools.wraps(new_group)
    def redirected(*arguments: object, **keywords: object) -> Any:
        call = signature.bind(*arguments, **keywords)
        given = call.arguments
        asked = given["backend"]
        config = c10d.BackendConfig(asked)
        backends = config.get_device_backend_map()
        devices = [device for device, name in backends.items() if name == dist.Backend.GLOO]
        if not devices:
            return new_group(*arguments, **keywords)
        others = ",".join(f"{d}:{name}" for d, name in backends.items() if d not in devices)
        given["backend"] = others or _PLUGIN
        earlier = list(c10d._world.pg_map)
        group, store = new_group(*call.args, **call.kwargs)
        if store is None or group in earlier:  # not a member, or a group that was found by its tag
            return group, store
        if others:
            own = _create_beside(group, given["global_ranks_in_group"], given["timeout"])
            mixed = MixedGroup(own, devices, group)
            replace_group(group, mixed)
            group = mixed
        c10d._world.pg_map[group] = asked, store
        c10d._world.pg_backend_config[group] = str(config)
        return group, store

    return redirected


def _pass_timeouts(set_timeout: Callable[..., None]) -> Callable[..., None]:
    """Older releases change the timeout only of instances of Gloo's and NCCL's classes."""

    @functools.wraps(set_timeout)
    def passing(timeout: timedelta, group: dist.ProcessGroup | None = None) -> None:
        group = group or c10d._get_default_group()
        if any(_gloo_devices(group)):
            group.set_timeout(timeout)
        else:
            set_timeout(timeout, group)

    return passing


def _keep_gloo_class_working(variable: str) -> None:
    """Gloo's class still serves PyTorch's debug mode and RPC, and scripts that fill its options."""
    gloo = dist.ProcessGroupGloo
    create_device = gloo.create_device
    lock = threading.Lock()

    @functools.cache
    def hide_request() -> None:
        """Gloo reads the variable once, for its first device. Child processes still need it."""
        os.unsetenv(variable)
        try:
            create_device(interface="lo")
        finally:
            if variable in os.environ:
                os.putenv(variable, os.environ[variable])

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: object, **keywords: object) -> Any:
            with lock:
                hide_request()
            return function(*arguments, **keywords)

        return wrapper

    construct = wrap(gloo.__init__)

    def warn_and_construct(*arguments: object, **keywords: object) -> None:
        if sys._getframe(1).f_globals is not vars(c10d):
            warnings.warn(
                "a group that is constructed as ProcessGroupGloo(...) runs on Gloo; only those of "
                "init_process_group and new_group run on Tutti",
                RuntimeWarning,
                stacklevel=2,
            )
        construct(*arguments, **keywords)

    gloo.__init__ = warn_and_construct
    gloo.create_device = staticmethod(wrap(create_device))
    gloo.create_default_device = staticmethod(wrap(gloo.create_default_device))


@functools.cache  # both the wheel and `tutti run` may have offered the entry point
def replace_gloo(variable: str) -> None:
    """`variable` holds the request, which Gloo would refuse."""
    _keep_gloo_class_working(variable)
    dist.ProcessGroup.name = _answer_as_gloo(dist.ProcessGroup.name)
    dist.ProcessGroup._get_backend_name = _answer_as_gloo(dist.ProcessGroup._get_backend_name)
    register = functools.partial(
        dist.Backend.register_backend, func=_create, extended_api=True, devices=["cpu", "cuda"]
    )
    if torch.__version__ >= (2, 16):
        # A group holds one backend of each type, and another device's may be CUSTOM.
        register(dist.Backend.GLOO, _backend_type=dist.ProcessGroup.BackendType.UNDEFINED)
    else:
        register(_PLUGIN)
        c10d._new_process_group_helper = _redirect(c10d._new_process_group_helper)
        c10d._set_pg_timeout = _pass_timeouts(c10d._set_pg_timeout)
