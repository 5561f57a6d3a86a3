"""python views_http.py HOST:PORT MODEL PNG...: score preprocessed views over HTTP.

`fourview inspect STUDY --repository MODELS --preview DIR` writes them, with the model's own settings.
"""

import sys

import numpy as np
import tritonclient.http as triton
from PIL import Image

address, model, *pictures = sys.argv[1:]  # LCC LMLO RCC RMLO for fvnet; CC MLO for dualview
batch = np.array([[np.asarray(Image.open(name)) for name in pictures]])
views = triton.InferInput("views", batch.shape, "UINT8").set_data_from_numpy(batch)
with triton.InferenceServerClient(address) as client:
    logits = client.infer(model, [views]).as_numpy("logit")[0]
print(*(1 / (1 + np.exp(-logits))))
