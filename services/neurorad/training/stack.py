"""Many small networks of one shape as a single network, with an axis for them in front.

One such network spends its time in Python. Stacked, all go through each operation together, while each keeps
its own weights, batch statistics, gradient clipping and optimiser state.
"""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm
from torch.optim.adamw import adamw

MAX_GRADIENT_NORM = 1.0
_MASKS = 2**18


class _Layer(nn.Module):
    """Takes the place of the layer `path` of every network, and finds their tensors in `state`."""

    def __init__(self, state: dict[str, Tensor], path: str) -> None:
        super().__init__()
        self.state, self.path = state, path


class _Linear(_Layer):
    def forward(self, inputs: Tensor) -> Tensor:
        product, bias = inputs.bmm(self.state[f"{self.path}.weight"]), self.state.get(f"{self.path}.bias")
        return product if bias is None else product + bias[:, None]


class _BatchNorm(_Layer):
    def forward(self, inputs: Tensor) -> Tensor:
        """Each network's channels count as channels of one wide layer."""
        names = "running_mean", "running_var", "weight", "bias"
        mean, variance, weight, bias = (self.state[f"{self.path}.{name}"].view(-1) for name in names)
        by_patient = inputs.transpose(0, 1)
        wide = batch_norm(by_patient.flatten(1), mean, variance, weight, bias, self.training)
        return wide.view_as(by_patient).transpose(0, 1)


class _Dropout(nn.Module):
    """Cuts each mask from a long random strip at a random place; drawing afresh took a fifth of the time."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share, self.strip = share, torch.empty(0)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return inputs
        if len(self.strip) < _MASKS + inputs.numel():
            self.strip = (torch.rand(2 * _MASKS + inputs.numel()) >= self.share) / (1 - self.share)
        by_patient, start = inputs.transpose(0, 1), int(torch.randint(_MASKS, ()))
        return inputs * self.strip[start : start + inputs.numel()].view(by_patient.shape).transpose(0, 1)


class Stack:
    """The networks' weights must all be in `nn.Linear` and `nn.BatchNorm1d` layers."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        states = [network.state_dict() for network in networks]
        # Matrices are kept as (input, output), in which order their gradients arrive.
        self.state = {name: torch.stack([state[name].t() for state in states]) for name in states[0]}
        self._learnt = [name for name, _ in networks[0].named_parameters()]
        self._moments = [[torch.zeros_like(self.state[name]) for name in self._learnt] for _ in range(2)]
        self._steps = [torch.zeros(()) for _ in self._learnt]
        self._network = deepcopy(networks[0])
        for path, layer in networks[0].named_modules():
            if isinstance(layer, nn.Linear | nn.BatchNorm1d):
                stacked = _Linear if isinstance(layer, nn.Linear) else _BatchNorm
                self._network.set_submodule(path, stacked(self.state, path))
            elif isinstance(layer, nn.Dropout):
                self._network.set_submodule(path, _Dropout(layer.p))

    def train(self, training: bool) -> None:
        self._network.train(training)
        for name in self._learnt:
            self.state[name].requires_grad_(training)

    def logits(self, z_scores: Tensor) -> Tensor:
        """Map (network, patient, input) to (network, patient)."""
        return torch.squeeze(self._network(z_scores), 2)

    def descend(self, losses: Tensor, rate: float, decay: float) -> None:
        """Take a step of AdamW on each network's loss."""
        weights = [self.state[name] for name in self._learnt]
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(losses.sum(), weights)]
        rows = [gradient.flatten(1) for gradient in gradients]
        norms = torch.stack([torch.linalg.vector_norm(row, dim=1) for row in rows]).square().sum(0).sqrt()
        scale = (MAX_GRADIENT_NORM / (norms[:, None] + 1e-6)).clamp(max=1)
        for row in rows:
            row.mul_(scale)
        first, second = self._moments
        with torch.no_grad():
            adamw(
                *(weights, gradients, first, second, [], self._steps),
                fused=True,
                lr=rate,
                weight_decay=decay,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )

    def keep(self, rows: Tensor) -> None:
        """Go on with only these networks."""
        self.state.update({name: tensor.detach()[rows] for name, tensor in self.state.items()})
        self._moments = [[tensor[rows] for tensor in moments] for moments in self._moments]


def load_one(network: nn.Module, state: dict[str, Tensor], number: int) -> None:
    """Give a network its weights from a stack's `state`."""
    network.load_state_dict({name: tensor[number].t() for name, tensor in state.items()})
