"""Span masks, and what replaces the masked frames. Draws come from NumPy's global state.

Masks over time are on the CPU, whatever the model's device.
"""

from __future__ import annotations

import numpy as np
import torch
from fairseq.data.data_utils import compute_mask_indices

from ...api import to_device
from .config import MaskConfig


def draw_time_mask(
    padding: torch.Tensor, prob: float, length: int, cfg: MaskConfig
) -> torch.Tensor:
    """Draw a bool mask [B, T] with at least two spans in each item, and none on padding."""
    if prob == 0:
        return torch.zeros_like(padding)
    mask = compute_mask_indices(
        tuple(padding.shape),
        padding,
        prob,
        length,
        cfg.mask_selection,
        cfg.mask_other,
        min_masks=2,
        require_same_masks=not cfg.mask_per_item,
    )
    return torch.from_numpy(mask)


def mask_channels(x: torch.Tensor, cfg: MaskConfig) -> torch.Tensor:
    """Zero spans of channels in [B, T, D]."""
    if cfg.mask_channel_prob == 0:
        return x
    mask = compute_mask_indices(
        (x.shape[0], x.shape[2]),
        None,
        cfg.mask_channel_prob,
        cfg.mask_channel_length,
        cfg.mask_channel_selection,
        cfg.mask_channel_other,
        min_masks=1,
    )
    return x.masked_fill(to_device(torch.from_numpy(mask), x.device)[:, None], 0)


def substitute_video(video: torch.Tensor, mask: torch.Tensor, selection: str) -> torch.Tensor:
    """Copy video [B, 1, T, H, W], taking masked frames from elsewhere in the clip or batch."""
    batch, frames = mask.shape
    if batch == 1:
        return video.masked_fill(to_device(mask, video.device)[:, None, :, None, None], 0)
    masked = mask.numpy()
    items, times = np.indices((batch, frames))
    if selection == "same_other_seq":
        items = np.where(masked, (items + np.random.randint(1, batch)) % batch, items)
    else:
        for row, sources in zip(masked, times):
            edges = np.flatnonzero(np.diff(row, prepend=False, append=False))
            for start, end in edges.reshape(-1, 2):
                allowed = np.r_[0 : max(2 * start - end, 0), end:frames]
                origin = np.random.choice(allowed) if len(allowed) else 0
                sources[start:end] = np.minimum(origin + np.arange(end - start), frames - 1)
    places = to_device(torch.from_numpy(np.stack([items, times])), video.device)
    return video[:, 0][places.unbind()].unsqueeze(1)
