"""Explanations as `shap.Explanation` objects, which `shap`'s own plots take. `shap` takes seconds to import."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from memesift._core.records import Array
from memesift.explain.attributions import Attributions


def of_words_and_regions(found: Attributions, baseline: float) -> Any:
    """Its `data` are the words and the regions' names, as `shap.plots.text` needs them."""
    import shap

    names = [f"word {number}" for number, _ in enumerate(found.words, 1)]
    names += [f"region {number}" for number, _ in enumerate(found.regions, 1)]
    shown = [f"{word.word} " for word in found.words] + [f"[{region.name}] " for region in found.regions]
    values = [word.value for word in found.words] + [region.value for region in found.regions]
    for name, share in found.shares.items():
        if name not in ("image", "text"):  # such as a caption, which gradients also reach
            names.append(name)
            shown.append(f"[{name}] ")
            values.append(share)
    return shap.Explanation(np.array(values), base_values=baseline, data=np.array(shown), feature_names=names)


def of_modalities(values: Mapping[str, float] | Mapping[str, Array], base: float | Array) -> Any:
    """The values are those of one meme, or arrays (n,) with those of several."""
    import shap

    return shap.Explanation(np.array(list(values.values())).T, base_values=base, feature_names=list(values))


def of_columns(estimator: Any, matrix: Array, names: Sequence[str]) -> Any:
    """Explain a linear model or a booster in its own log-odds. `matrix` is centred on the training memes."""
    import shap

    if hasattr(estimator, "coef_"):
        explainer = shap.LinearExplainer(estimator, np.zeros((1, matrix.shape[1])))
    else:
        explainer = shap.TreeExplainer(estimator)
    found = explainer(matrix)
    found.feature_names = list(names)
    return found
