"""One member's state as named tensors. Whatever has a value for each weight is stored block by block.

A table's model gains inputs. So a module with another buffer that runs over the first layer's inputs has
`input_axes`, which gives the number of that buffer's last axes that do.
"""

import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from priorloop.models import Block, Model

State = Mapping[str, Tensor]
STATISTICS = "model."
_OPTIONAL = ("rehearsal.", "prior.evidence.")
"""State that a later task may switch on or off."""
_MAY_BE_BY_WEIGHT = re.compile(r"(network\.)?theta|(prior|update|loss)\.[^[]*")
"""The weights, and what a part keeps for no one block. Anything else is as wide as the weights only by chance."""


class MisfitError(Exception):
    """Names a stored tensor that has no place, or a place that has no tensor."""


def export(owner: nn.Module, model: Model, member: int) -> dict[str, Tensor]:
    """Copies on the CPU, without the member axis. A view would take the whole stack along."""
    state = {STATISTICS + name: tensor for name, tensor in model.statistics().items()}
    for name, tensor in owner.state_dict().items():
        state |= _by_block(name, tensor, member, model)
    return {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}


def restore(
    owner: nn.Module, model: Model, states: Sequence[State], exact: bool = True, widths: tuple[int, int] | None = None
) -> None:
    """Load a state into each member. Unless `exact`, blocks may have come or gone.

    A stored tensor fills the leading corner of its place. The rest, such as a new class's weights, keeps its
    initial values. A buffer that starts empty takes the stored size. `widths` are the MLP's inputs, then and now.
    """
    current, unplaced = owner.state_dict(), set(states[0])
    places = [{STATISTICS + name: tensor for name, tensor in model.statistics().items()} for _ in states]
    if widths and widths[0] < widths[1]:
        states = [_widened(state, owner, model, member, *widths) for member, state in enumerate(states)]
    for name, tensor in current.items():
        if not tensor.numel():
            current[name] = tensor = _grow(owner, name, tensor, states, model)
        for member, own in enumerate(places):
            own |= _by_block(name, tensor, member, model)
    for state, own in zip(states, places, strict=True):
        for name, place in own.items():
            if (stored := state.get(name)) is None:
                if exact and not name.startswith(_OPTIONAL):
                    raise MisfitError(name)
            elif not (stored.numel() or place.numel()):  # it may have been shaped for no inputs at all
                continue
            elif (
                stored.ndim != place.ndim
                or any(map(int.__gt__, stored.shape, place.shape))
                or _other_inputs(name, stored, place)
            ):
                raise MisfitError(name)
            else:
                place[tuple(map(slice, stored.shape))] = stored
    if exact and (unplaced := {name for name in unplaced - places[0].keys() if not name.startswith(_OPTIONAL)}):
        raise MisfitError(min(unplaced))
    owner.load_state_dict(current)  # so that what derives from the state follows it


def with_new_inputs(tensor: Tensor, axis: int, count: int) -> Tensor:
    """Zeros for `count` more inputs, which go before the bias."""
    moved = tensor.movedim(axis, -1)
    return torch.cat([nn.functional.pad(moved[..., :-1], (0, count)), moved[..., -1:]], -1).movedim(-1, axis)


def _widened(stored: State, owner: nn.Module, model: Model, member: int, old: int, new: int) -> State:
    """A new input was 0 in every example so far. Its sums are 0, and its weights keep their fresh values."""
    state, fresh, added = dict(stored), export(owner, model, member), new - old
    over_inputs = {
        f"{path}.{name}": count
        for path, part in owner.named_modules()
        for name, count in getattr(part, "input_axes", {}).items()
    }
    for name in (name for name in stored.keys() & fresh.keys() if not name.startswith(_OPTIONAL)):
        tensor, place = stored[name], fresh[name]
        if not place.numel():  # it is a part's own memory, in which an axis of this length can only be the inputs
            axes = [axis for axis, size in enumerate(tensor.shape) if size == old + 1]
            state[name] = with_new_inputs(tensor, axes[0], added) if len(axes) == 1 else tensor
        elif tensor.ndim and tensor.shape[-1] < place.shape[-1]:
            earlier = torch.cat([torch.arange(tensor.shape[-1] - 1), torch.tensor([place.shape[-1] - 1])])
            squared = over_inputs.get(name) == 2
            if squared and len(place) > 1:
                state[name] = place.index_put((earlier[:, None], earlier), tensor)
            elif name in over_inputs or block_of(name) == model.blocks[0].name:
                # A factor may have grown too wide to keep whole.
                tensor = tensor.diagonal()[None] if squared and len(tensor) > 1 else tensor
                state[name] = place[tuple(map(slice, tensor.shape[:-1]))].index_copy(-1, earlier, tensor)
    return state


def join_memories(states: Sequence[State]) -> dict[str, Tensor]:
    """One job's members. The first, which never forgets, keeps the plain names."""
    return {f"{n}/{name}" if n else name: each for n, state in enumerate(states) for name, each in state.items()}


def by_memory(joined: State) -> list[State]:
    states: dict[int, dict[str, Tensor]] = {}
    for name, tensor in joined.items():
        number, rest = re.fullmatch(r"(?:(\d+)/)?(.*)", name, re.DOTALL).groups()  # type: ignore[union-attr]
        states.setdefault(int(number or 0), {})[rest] = tensor
    return [states[number] for number in sorted(states)]


def key_of(block: Block) -> str:
    """A block's name as an attribute's. Brackets keep it from clashing with `nn.Module`'s own."""
    return f"[{block.name.replace('.', '/')}]"


def block_of(name: str) -> str | None:
    """The block that a stored tensor belongs to."""
    return name.rpartition(":")[2] if ":" in name else None


def _by_block(name: str, stacked: Tensor, member: int, model: Model) -> dict[str, Tensor]:
    """Views of one member's part, under the names by which they are stored. An empty buffer has no member axis."""
    if not stacked.numel():
        return {name: stacked}
    tensor = stacked[member % len(stacked)]
    if tensor.shape[-1:] != (model.size,) or not _MAY_BE_BY_WEIGHT.fullmatch(name):
        return {name: tensor}
    pieces = zip(model.blocks, tensor.split([block.size for block in model.blocks], -1), strict=True)
    return {f"{name}:{block.name}": piece.unflatten(-1, block.shape) for block, piece in pieces}


def _other_inputs(name: str, stored: Tensor, place: Tensor) -> bool:
    """A block may gain outputs. With other inputs, its weights would mean something else."""
    return block_of(name) is not None and stored.shape[-1] != place.shape[-1]


def _grow(owner: nn.Module, name: str, empty: Tensor, states: Sequence[State], model: Model) -> Tensor:
    first = states[0].get(name, states[0].get(f"{name}:{model.blocks[0].name}", empty))
    if not first.numel():
        return empty
    shape = first.shape if name in states[0] else (*first.shape[:-2], model.size)
    grown = torch.zeros(len(states), *shape, dtype=first.dtype, device=empty.device)
    path, _, attribute = name.rpartition(".")
    setattr(owner.get_submodule(path), attribute, grown)
    return grown
