"""How the trainer's defaults do on scikit-learn's small tables, beside its own models."""

import importlib.util
import json
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from common import Setup, heading, note_absent, output_of, row, section

TABLES = ("iris", "wine", "digits", "breast_cancer", "diabetes")
SPLITS = 10


def write_table(path: Path, inputs: Sequence[Sequence[float]], targets: Sequence[float]) -> Path:
    lines = [",".join([*(f"x{i}" for i in range(len(inputs[0]))), "y"])]
    lines += [",".join(map(str, [*x, y])) for x, y in zip(inputs, targets, strict=True)]
    path.write_text("\n".join(lines) + "\n")
    return path


def score_split(setup: Setup, table: str, seed: int, folder: Path) -> tuple[float, float, float]:
    """The trainer's score, the peer's, and the trainer's steps. A fifth is the test."""
    from sklearn import datasets, linear_model, model_selection, neural_network, pipeline
    from sklearn.preprocessing import StandardScaler

    x, y = getattr(datasets, f"load_{table}")(return_X_y=True)
    x_train, x_test, y_train, y_test = model_selection.train_test_split(
        x, y, test_size=0.2, random_state=seed
    )
    ours = json.loads(
        output_of(
            *(setup.trainer, "--json"),
            *("--data", write_table(folder / "train.csv", x_train, y_train)),
            *("--test-data", write_table(folder / "test.csv", x_test, y_test)),
        )
    )
    regresses = table == "diabetes"
    model = linear_model.Ridge() if regresses else neural_network.MLPClassifier(random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # That 200 epochs did not converge.
        peer = pipeline.make_pipeline(StandardScaler(), model).fit(x_train, y_train)
    if regresses:
        return (
            ours["test_rmse"],
            ((peer.predict(x_test) - y_test) ** 2).mean() ** 0.5,
            ours["steps"],
        )
    return 100 * ours["test_accuracy"], 100 * peer.score(x_test, y_test), ours["steps"]


def compare(setup: Setup) -> None:
    section("Small tables")
    if importlib.util.find_spec("sklearn") is None:
        note_absent("scikit-learn")
        return
    heading("Accuracy, or RMSE for diabetes", "Lockstep", "scikit-learn", "Lockstep's steps")
    with tempfile.TemporaryDirectory() as folder:
        for table in TABLES:
            scores = [score_split(setup, table, seed, Path(folder)) for seed in range(SPLITS)]
            row(table, *(f"{mean(column):.1f}" for column in zip(*scores, strict=True)))
