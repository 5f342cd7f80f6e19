"""Where a call's time goes on a GPU."""

from collections import Counter
from collections.abc import Callable

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile


def longest_kernels(call: Callable[[], object], count: int = 8) -> str:
    with profile(activities=[ProfilerActivity.CUDA]) as recording:
        call()
        torch.cuda.synchronize()
    times = Counter[str]()
    for event in recording.events():
        if event.device_type == DeviceType.CUDA:
            times[event.name[:48]] += event.time_range.elapsed_us()
    lines = (f"    {us / times.total():4.0%} {name}" for name, us in times.most_common(count))
    return "\n".join([f"    Of {times.total():.0f} µs in kernels:", *lines])
