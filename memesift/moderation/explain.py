"""`explain`: say why one meme got its decision."""

from pathlib import Path

from memesift._core import arguments, files
from memesift._core.arguments import PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Meme
from memesift._core.spelling import argument
from memesift.moderation.scoring.session import ScoreOptions, open_scoring
from memesift.pipeline.attribution.explainer import Explanation
from memesift.pipeline.built_in import choose_model
from memesift.sources.row_mapper import with_post, with_text
from memesift.store.find import stored_meme

_METHODS = ("shap", "ig", "cached")


@checked
def explain(
    query: PathLike,
    *,
    model: PathLike | None = None,
    policy: PathLike | None = None,
    store: PathLike | None = None,
    text: str | None = None,
    post: str | None = None,
    dataset: str | None = None,
    method: str = "shap",
    baseline: str = "pad",
    steps: int = 256,
    out: PathLike | None = None,
    device: str = "auto",
) -> Explanation:
    """Score one meme, and say which of its words, regions and modalities led to that score.

    `query` is an image file or a stored id, and `text` and `post` stand in for its own. `out` is an HTML file.

    `method` finds the words and regions: `shap` by masking, `ig` by Integrated Gradients in at most `steps` steps
    from a `pad` or `zero` baseline, and `cached` leaves them out. The `store` is only read. It gives the background
    and the neighbours. `model` and `policy` are as for `score`.
    """
    if method not in _METHODS:
        raise InputError(f"{argument('method', method)}: expected {', '.join(_METHODS)}")
    if baseline not in ("pad", "zero") or (baseline == "zero" and method != "ig"):
        expected = f"pad, or zero together with {argument('method', 'ig')}"
        raise InputError(f"{argument('baseline', baseline)}: expected {expected}")
    if steps < 16:
        raise InputError(f"{argument('steps', steps)}: expected 16 or more")
    page = arguments.page("out", out)
    trained = choose_model(model, policy, store, device)
    with open_scoring(trained, store, ScoreOptions(), device) as scoring:
        meme = stored_meme(scoring.store, query, dataset) if scoring.store else None
        if meme is None:
            if not Path(query).is_file():
                raise InputError(f"{query}: no such file. For a stored meme's id, name its {argument('store')}.")
            meme = Meme(dataset="", id=Path(query).name, image=Path(query))
        meme = with_post(with_text(meme, text), post)
        explanation = scoring.explain(meme, method, zero=baseline == "zero", steps=steps)
    if page:
        files.write(page, explanation.html().encode())
    return explanation
