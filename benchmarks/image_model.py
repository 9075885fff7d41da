"""What the trees' likelihoods can tell: python benchmarks/image_model.py DATA [PART...]"""

from itertools import permutations
from pathlib import Path

import numpy as np
import skimage.data
from parts import run_parts
from scene_splits import EIGHT, split
from skimage.color import hsv2rgb
from sklearn.metrics import roc_auc_score

import hdphmt
from hdphmt._io.images import list_images, read_grey


def textures(_: Path) -> None:
    """Fitted to a texture's upper half, the map finds a patch of another in its lower half."""
    pictures = {n: getattr(skimage.data, n)().astype(float) for n in ("brick", "grass", "gravel")}
    models = {name: hdphmt.ImageModel().fit([one[:256]]) for name, one in pictures.items()}
    rng = np.random.default_rng(0)
    for own, other in permutations(pictures, 2):
        areas = []
        for top, left in rng.integers(20, 200, (3, 2)):
            picture, pasted = pictures[own][256:, :256].copy(), np.zeros((256, 256), bool)
            pasted[top : top + 32, left : left + 32] = True
            patch = pictures[other][:256, :256][pasted]
            picture[pasted] = (patch - patch.mean()) / patch.std() * picture.std() + picture.mean()
            areas.append(roc_auc_score(pasted.ravel(), -models[own].score_map(picture).ravel()))
        print(f"{other} in {own}: area {np.mean(areas):.3f}, least {min(areas):.3f}", flush=True)


def scenes(data: Path) -> None:
    (train, _), (test, _) = split(data / "scenes", EIGHT, 5, 5, 0)
    for topology in ("quadtree", "bag"):
        model = hdphmt.ImageModel(settings={"topology": topology}).fit(train)
        print(f"{topology}: {model.score(test):.3f} nats a node on held-out scenes")


def unknown(data: Path) -> None:
    (train, labels), (test, _) = split(data / "scenes", EIGHT, 100, 75, 0)
    model, rng = hdphmt.Categorizer().fit(train, labels), np.random.default_rng(0)
    odd = [rng.random((256, 256)), rng.normal(size=(256, 256)), *np.zeros((2, 256, 256))]
    odd[-1] += 255
    print(f"noise, noise, black and white flagged: {model.is_unknown(odd).tolist()}")
    print(f"{model.is_unknown(test).mean():.1%} of {len(test)} test pictures flagged")


def hues(data: Path) -> None:
    """One category's pictures, tinted in four hues."""
    greys = [read_grey(path) / 255 for path in list_images(data / "scenes" / "forest")[:160]]
    labels = np.arange(len(greys)) % 4
    tinted = [
        hsv2rgb(np.dstack([0 * one + label / 4, 0 * one + 0.4, one]))
        for one, label in zip(greys, labels, strict=True)
    ]
    model = hdphmt.Categorizer().fit(tinted[:80], labels[:80])
    print(f"four hues: {model.score(tinted[80:], labels[80:]):.1%} right")


if __name__ == "__main__":
    run_parts([textures, scenes, unknown, hues])
