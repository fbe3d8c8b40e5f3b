"""The paper's contrastive loss, and the supervised loss."""

import torch
from torch import Tensor
from torch.nn import functional


def contrastive_loss(
    projections: Tensor, temperature: float, positive_in_denominator: bool = True
) -> Tensor:
    """Equations 1 to 5, for lesions x views x size: all ordered view pairs, summed, over 2N.

    Equation 1 as printed leaves the positive pair out of the denominator; CMC keeps it in.
    """
    lesions, views, _ = projections.shape
    unit = functional.normalize(projections, dim=2)
    similarity = torch.einsum("imd,kjd->mjik", unit, unit) / temperature
    positive = similarity.diagonal(dim1=2, dim2=3)
    if not positive_in_denominator:
        itself = torch.eye(lesions, dtype=torch.bool, device=unit.device)
        similarity = similarity.masked_fill(itself, -torch.inf)
    pair_losses = (similarity.logsumexp(3) - positive).sum(2)
    other_view = ~torch.eye(views, dtype=torch.bool, device=unit.device)
    return pair_losses[other_view].sum() / (2 * lesions)


def supervised_loss(outputs: Tensor, targets: Tensor, classes: int, side_weight: float) -> Tensor:
    """Cross-entropy with class shares, and squared error on side tasks. NaN marks no target."""
    known = targets.nan_to_num()
    entropy = -(known[:, :classes] * outputs[:, :classes].log_softmax(1)).sum(1)
    errors = ((outputs - known).square() * ~targets.isnan())[:, classes:]
    return (entropy + side_weight * errors.sum(1) / max(1, errors.shape[1])).mean()


def consistency_loss(outputs: Tensor, classes: int) -> Tensor:
    """How far the scores differ between a lesion's showings, for lesions x showings x outputs."""
    scores = outputs[..., :classes] - outputs[..., :classes].mean(2, keepdim=True)
    return functional.smooth_l1_loss(scores[:, 0], scores[:, -1], beta=0.1)
