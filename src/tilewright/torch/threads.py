"""CPU kernels run on PyTorch's own threads, between whose operators they stand."""

import torch

from tilewright.backends import find_device
from tilewright.backends.cpu.forms import form_of
from tilewright.backends.cpu.runtime.binding import borrow_openmp_team


def share_threads_with_torch() -> None:
    if torch.backends.openmp.is_available():
        borrow_openmp_team(torch._C.__file__, form_of(find_device("cpu")).machine)
