"""A loss under which a class with few pixels matters as much as the background."""

from wingrad.core.tensor import Tensor
from wingrad.nn.functional.averaging import noted
from wingrad.ops.creation import arange


def cross_entropy_and_dice(logits: Tensor, classes: Tensor) -> Tensor:
    """The mean cross-entropy of the pixels, plus the mean Dice loss of the batch's classes.

    Cross-entropy alone is slow to leave "all is background", and weights for rare classes would
    make their regions too large. Dice is a smooth IoU, so it does neither. Void counts in neither.
    """
    labels = arange(logits.shape[1], device=logits.device)
    logarithms, classes = logits.permute(0, 2, 3, 1).log_softmax(-1), classes[..., None]
    true, counts = (classes == labels).float(), (classes >= 0).float()
    predicted, pixels = logarithms.exp() * counts, (0, 1, 2)
    entropy = -(logarithms * true).sum() / counts.sum().clamp(min=1)

    sizes = true.sum(pixels)
    dice = 2 * (predicted * true).sum(pixels) / (predicted.sum(pixels) + sizes).clamp(min=1)
    is_present = (sizes > 0).float()
    missed = ((1 - dice) * is_present).sum() / is_present.sum().clamp(min=1)
    # As a mean over batches, so that the trainer keeps no outputs to work it out on a whole set.
    return noted(entropy + missed, len(logits))
