"""Grad-CAM: where a convolutional network looks, from its last convolution."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stayfit.errors import InputError

_BATCH_ROWS = 256


@contextmanager
def evaluating(network: Any) -> Generator[None]:
    """Turn off dropout and the like, and leave each module as it was found."""
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def run_network(network: Any, rows: np.ndarray) -> np.ndarray:
    """Rows × outputs."""
    import torch

    with torch.no_grad():
        outputs = [network(batch) for batch in as_input(network, rows).split(16 * _BATCH_ROWS)]
    return torch.cat(outputs).reshape(len(rows), -1).cpu().double().numpy()


def has_convolution(network: Any) -> bool:
    return bool(_convolutions(network))


def _convolutions(network: Any) -> list[Any]:
    import torch

    return [m for m in network.modules() if isinstance(m, torch.nn.Conv1d | torch.nn.Conv2d)]


def last_convolution(network: Any, layer: Any = None) -> Any:
    """The module to weigh: `layer` (a module or its name), or else the last convolution."""
    modules = dict(network.named_modules())
    if layer is not None:
        if layer in modules.values() or layer in modules:
            return modules.get(layer, layer)
        raise InputError(f"The network has no layer {layer!r}. Choose from {list(modules)[1:]}.")
    found = _convolutions(network)
    if not found:
        raise InputError(
            "Grad-CAM needs a Conv1d or Conv2d layer, and this network has none. "
            'Use method="shap" or method="lime".'
        )
    return found[-1]


def as_input(network: Any, rows: np.ndarray) -> Any:
    """A tensor that the network takes. Flat rows get the channel axis that a convolution needs."""
    import torch

    if not np.isfinite(rows).all():
        raise InputError("A network cannot read blank cells. Fill them as they were in training.")
    weight = next(network.parameters())
    tensor = torch.tensor(rows, dtype=weight.dtype, device=weight.device)
    first = next(iter(_convolutions(network)), None)
    shapes = [tensor]
    if first is not None and tensor.ndim == first.weight.ndim - 1:
        shapes.insert(0, tensor.unsqueeze(1))  # Unless the network adds the axis itself.
    failure = None
    for shaped in shapes:
        try:
            with torch.no_grad():
                if len(network(shaped[:3])) != len(shaped[:3]):
                    raise ValueError("it gives another number of rows")
        except (RuntimeError, ValueError) as error:
            failure = failure or error
        else:
            return shaped
    raise InputError(
        f"The network does not take rows of shape {rows.shape[1:]}: {failure}. "
        "Give exactly its inputs, in the order in which it was trained."
    )


def grad_cam(network: Any, inputs: Any, layer: Any) -> np.ndarray:
    """Each row's map for the class that it is given, at the size of the input."""
    import torch

    captured = []

    def capture(_module: Any, _inputs: Any, output: Any) -> Any:
        captured.append(output.detach().requires_grad_())
        return captured[-1].clone()  # An in-place ReLU may follow.

    maps = []
    with layer.register_forward_hook(capture), torch.enable_grad():
        for batch in inputs.split(_BATCH_ROWS):
            scores = network(batch).reshape(len(batch), -1).max(dim=1).values
            activations = captured.pop()
            (gradients,) = torch.autograd.grad(scores.sum(), activations)
            positions = tuple(range(2, activations.ndim))
            weights = gradients.mean(dim=positions, keepdim=True)
            coarse = (weights * activations.detach()).sum(dim=1, keepdim=True).relu()
            size = batch.shape[-len(positions) :]
            maps.append(torch.nn.functional.interpolate(coarse, size=size)[:, 0])
    return torch.cat(maps).cpu().double().numpy()
