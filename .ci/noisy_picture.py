"""Write a noisy 8-bit picture to the given path."""

import sys

import numpy as np
import pywt
from PIL import Image

clean = pywt.data.camera()[::2, ::2]
noisy = clean + 25 * np.random.default_rng(0).standard_normal(clean.shape)
Image.fromarray(noisy.clip(0, 255).round().astype(np.uint8)).save(sys.argv[1])
