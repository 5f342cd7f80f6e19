"""Where a call's time goes on a GPU."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile


def longest_kernels(call: Callable[[], object], count: int = 14) -> str:
    with profile(activities=[ProfilerActivity.CUDA]) as recording:
        call()
        torch.cuda.synchronize()
    times = defaultdict[str, list[float]](list)
    for event in recording.events():
        if event.device_type == DeviceType.CUDA:
            times[event.name[:64]].append(event.time_range.elapsed_us())
    total, longest = sum(map(sum, times.values())), sorted(times.items(), key=lambda x: -sum(x[1]))[:count]
    lines = (f"    {sum(us) / total:4.0%} {len(us):3} × {sum(us) / len(us):6.1f} µs {x}" for x, us in longest)
    return "\n".join([f"    Of {total:.0f} µs in kernels:", *lines])
