"""The GPU baseline, and the floor that no oversampler can beat."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from array_api_compat import array_namespace


def gpu_peers(X: Any, y: Any) -> dict[str, Callable[[], Any]]:
    """The GPU baseline by name. It needs PyTorch for CUDA, which a CuPy environment may lack."""
    if not find_spec("torch"):
        return {}
    import torch

    return {"Plain GPU SMOTE": partial(plain_gpu_smote, X, y)} if torch.cuda.is_available() else {}


def plain_gpu_smote(X: Any, y: Any, k: int = 5) -> tuple[Any, Any]:
    """SMOTE for 0/1 labels as one would write it in PyTorch: tiled product, topk and lerp."""
    import torch

    X, y = torch.from_dlpack(X), torch.from_dlpack(y)
    rare = X[y == 1]
    norms = rare.square().sum(dim=1)
    neighbors = torch.cat(
        [
            torch.addmm(norms, tile, rare.T, alpha=-2).topk(k + 1, largest=False).indices[:, 1:]
            for tile in rare.split(max(2**28 // len(rare), 1))
        ]
    )
    n_new = len(X) - 2 * len(rare)
    link = torch.randint(neighbors.numel(), (n_new,), device=X.device)
    step = torch.rand((n_new, 1), dtype=X.dtype, device=X.device)
    new = rare[link // k].lerp_(rare[neighbors.view(-1)[link]], step)
    result = torch.cat([X, new]), torch.cat([y, y.new_ones(n_new)])
    torch.cuda.synchronize()
    return result


def copier(*arrays: Any) -> Callable[[], Any]:
    """A call that copies the arrays once."""
    return lambda: [array_namespace(array).asarray(array, copy=True) for array in arrays]
