"""sidelight's losses for PyTorch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

import torch

from sidelight._scores import loss_and_gradient

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from sidelight._options import Tuning

__all__ = ["Loss"]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: torch.Tensor, labels: torch.Tensor, options: dict[str, Any]) -> torch.Tensor:
        value, gradient = loss_and_gradient(logits.detach().float().cpu().numpy(), labels.numpy(force=True), **options)
        context.save_for_backward(torch.from_numpy(gradient).to(logits.device))
        return torch.tensor(value, device=logits.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, above: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return above * context.saved_tensors[0], None, None


class Loss(torch.nn.Module):
    """One of the losses of `train`, called as `loss(logits, labels)`, like `torch.nn.CrossEntropyLoss`.

    The arguments are those of `sidelight.loss_and_gradient`. It is computed on the processor in single precision.
    """

    def __init__(self, loss: str = "flr", *, counts: ArrayLike | None = None, **tuning: Unpack[Tuning]) -> None:
        super().__init__()
        self.options: dict[str, Any] = {"loss": loss, "counts": counts, **tuning}

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return _Function.apply(logits, labels, self.options)

    def extra_repr(self) -> str:
        return repr(self.options["loss"])
