"""Explanations as `shap.Explanation` objects, which `shap`'s own plots take. `shap` takes seconds to import."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from memesift._core.records import Array
from memesift.explain.attributions import Attributions


def of_words_and_regions(detail: Attributions, baseline: float) -> Any:
    """Return one meme's attributions as a `shap.Explanation`.

    Its `data` are the words and the regions' names, as `shap.plots.text` needs them.
    """
    import shap

    names = [f"word {number}" for number, _ in enumerate(detail.words, 1)]
    names += [f"region {number}" for number, _ in enumerate(detail.regions, 1)]
    shown = [f"{word.word} " for word in detail.words] + [f"[{region.name}] " for region in detail.regions]
    values = [word.value for word in detail.words] + [region.value for region in detail.regions]
    for name, share in detail.shares.items():
        if name not in ("image", "text"):  # such as a caption, which gradients also reach
            names.append(name)
            shown.append(f"[{name}] ")
            values.append(share)
    return shap.Explanation(np.array(values), base_values=baseline, data=np.array(shown), feature_names=names)


def of_modalities(values: Mapping[str, float] | Mapping[str, Array], base: float | Array) -> Any:
    """Return the modalities' values as a `shap.Explanation`. They are one meme's, or arrays (n,) for several."""
    import shap

    return shap.Explanation(np.array(list(values.values())).T, base_values=base, feature_names=list(values))


def of_columns(estimator: Any, matrix: Array, names: Sequence[str]) -> Any:
    """Explain a linear model or a booster in its own log-odds. `matrix` is centred on the training memes."""
    import shap

    if hasattr(estimator, "coef_"):
        explainer = shap.LinearExplainer(estimator, np.zeros((1, matrix.shape[1])))
    else:
        explainer = shap.TreeExplainer(estimator)
    explanation = explainer(matrix)
    explanation.feature_names = list(names)
    return explanation
