"""A user's program beside an exported model, where Tilewright cannot be imported.

It runs each set of inputs on 1, 2 and 5 threads, from several callers at once, and saves the outputs.
"""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

sys.modules["tilewright"] = None

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402

calls, results = pickle.loads(Path("calls").read_bytes()), []
for threads in (1, 2, 5):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.register_custom_ops_library("./libtuned.so")
    with ThreadPoolExecutor(3) as callers:
        run = partial(onnxruntime.InferenceSession("model.onnx", options).run, None)
        results.append(list(callers.map(run, calls)))
np.testing.assert_equal(results[1:], results[:-1])
Path("results").write_bytes(pickle.dumps(results[0]))
