"""python study_grpc.py HOST:PORT FILE...: score the DICOM files of one study over gRPC."""

import sys
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton

files = np.array([Path(name).read_bytes() for name in sys.argv[2:]], dtype=object)
dicom = triton.InferInput("dicom", files.shape, "BYTES").set_data_from_numpy(files)
with triton.InferenceServerClient(sys.argv[1]) as client:
    print(client.infer("study", [dicom]).as_numpy("result")[0].decode())
