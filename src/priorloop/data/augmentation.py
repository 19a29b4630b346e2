"""The usual random flips and crops of training images."""

import torch
from torch import Tensor

from priorloop.randomness import Randomness


def augment(images: Tensor, flip: bool, crop: int, randomness: Randomness) -> Tensor:
    """Mirror half of (members, examples, height, width, channels), and shift each by up to `crop` pixels."""
    members, examples, height, width, _ = images.shape
    device, draws = images.device, randomness.uniform(examples, 3).to(images.device)
    down, across = (draws[:, :, :2, None] * (2 * crop + 1)).long().unbind(2)
    rows, columns = down + torch.arange(height, device=device), across + torch.arange(width, device=device)
    if flip:
        columns = torch.where(draws[:, :, 2:] < 0.5, columns.flip(2), columns)
    padded = torch.nn.functional.pad(images, (0, 0, crop, crop, crop, crop)) if crop else images
    # One look-up of whole pixels does both the shift and the flip.
    first_rows = torch.arange(members * examples, device=device).view(members, examples, 1) * padded.shape[2]
    pixels = ((first_rows + rows) * padded.shape[3])[..., None] + columns[:, :, None]
    return padded.flatten(0, 3).index_select(0, pixels.flatten()).view(*pixels.shape, -1)
