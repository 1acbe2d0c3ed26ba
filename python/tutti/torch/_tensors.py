"""Copies between PyTorch's tensors, of any layout, and the packed ones that the library takes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tutti import ArgumentError
from tutti._storage import check_storage

_PLAIN = (Tensor, torch.nn.Parameter)


def checked(tensor: Tensor) -> Tensor:
    """The tensor if it has memory, or the one that a functional collective's result wraps."""
    if type(tensor) not in _PLAIN and hasattr(tensor, "trigger_wait"):
        tensor = tensor.trigger_wait()
    if tensor.layout is not torch.strided:
        raise ArgumentError(
            f"a tensor is {tensor.layout}; only all_reduce takes sparse ones, of torch.sparse_coo"
        )
    check_storage(tensor, "tensor")
    return tensor


def is_packed(tensor: Tensor) -> bool:
    return (
        type(tensor) in _PLAIN
        and tensor.is_contiguous()
        and not tensor.is_conj()
        and not tensor.is_neg()
    )


def buffer_for(tensor: Tensor) -> Tensor:
    """The tensor itself if it is packed, else an empty one that is."""
    if is_packed(tensor):
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def packed(tensor: Tensor) -> Tensor:
    """The tensor itself if it is packed, else a copy that is."""
    if is_packed(tensor):
        return tensor
    buffer = buffer_for(tensor)
    fill(buffer, tensor)
    return buffer


def packed_beside(tensor: Tensor, output: Tensor, in_place_at: int | None) -> Tensor:
    """As `packed`, but a copy also if it overlaps the packed `output` and is not in place.

    In place, it starts `in_place_at` bytes after the output.
    """
    data = packed(tensor)
    offset = data.data_ptr() - output.data_ptr()
    overlaps = -data.nbytes < offset < output.nbytes and offset != in_place_at
    return data.detach().clone() if overlaps else data


def flat(buffer: Tensor) -> Tensor:
    return buffer if buffer.dim() == 1 else buffer.detach().view(-1)


def as_bytes(buffer: Tensor) -> Tensor:
    """A packed tensor of one element or none may have any strides."""
    return buffer.detach().as_strided([buffer.numel()], [1]).view(torch.uint8)


def type_name(tensor: Tensor) -> bytes:
    """As the ranks compare it; empty if the tensor matches any type."""
    is_bytes = tensor.dtype in (torch.uint8, torch.int8) or not tensor.numel()
    return b"" if is_bytes else str(tensor.dtype).removeprefix("torch.").encode()


def record_stream(tensor: Tensor, stream: torch.cuda.Stream) -> None:
    """On a conjugate or negative view, PyTorch would write the view's old values back into it."""
    if tensor.is_conj() or tensor.is_neg():
        tensor = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(
            tensor.untyped_storage()
        )
    tensor.record_stream(stream)


def fill(tensor: Tensor, source: Tensor) -> None:
    """Unseen by autograd, as the library's own writes are."""
    if tensor is source:
        return
    if tensor.is_inference():
        with torch.inference_mode():
            tensor.copy_(source)
    else:
        tensor.data.copy_(source.detach() if source.requires_grad else source)


def buffer_for_all(parts: Sequence[Tensor]) -> Tensor:
    for part in parts:
        if part.dtype != parts[0].dtype:
            raise ArgumentError(f"a list has tensors of both {parts[0].dtype} and {part.dtype}")
    return torch.empty(sum(lengths(parts)), dtype=parts[0].dtype, device=parts[0].device)


def lengths(parts: Sequence[Tensor]) -> list[int]:
    return [part.numel() for part in parts]


def joined(parts: Sequence[Tensor]) -> Tensor:
    whole = buffer_for_all(parts)
    for piece, part in zip(whole.split_with_sizes(lengths(parts)), parts, strict=True):
        fill(piece.view_as(part), part)
    return whole


def fill_all(parts: Sequence[Tensor], whole: Tensor) -> None:
    for piece, part in zip(whole.split_with_sizes(lengths(parts)), parts, strict=True):
        fill(part, piece.view_as(part))
