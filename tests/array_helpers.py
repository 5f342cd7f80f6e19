"""Short ways to look at arrays of either kind, and to call a back end's kernel on them."""

from tilewright.dispatch.arrays import torch_tensors, view_of


def layout_of(array):
    return view_of(array).layout


def as_tensor(array, gpu):
    return torch_tensors().adopt(view_of(array), gpu)


def copy_into(out, result):
    target = view_of(out)
    target.library.fill(target, view_of(result))


def launch(kernel, alpha=1.0, beta=1.0, diagonal=0, **arrays):
    addresses = {role: view_of(array).address for role, array in arrays.items() if array is not None}
    kernel(addresses | {"alpha": alpha, "beta": beta, "diagonal": max(-(2**61), min(diagonal, 2**61))})
