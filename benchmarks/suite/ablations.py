"""Prints what the removal of each mechanism costs, from runs that each lack a random few."""

import pathlib

import numpy as np
import pandas as pd

RUNS = pathlib.Path(__file__).parents[1] / "results" / "ablation.csv"


def costs(runs: pd.DataFrame) -> pd.DataFrame:
    """Least squares of the log of the steps on what was removed, with a term for each row."""
    removed = runs["removed"].str.get_dummies()
    gaps = pd.get_dummies(runs["action_gap"], prefix="action gap", prefix_sep=" ").iloc[:, :-1]
    design = pd.concat([removed, gaps, pd.get_dummies(runs["row"])], axis=1).astype(float)
    steps = np.log(runs["steps"].fillna(2 * runs["budget"]))
    effects, (squares,), rank, _ = np.linalg.lstsq(design, steps, rcond=None)
    variances = squares / (len(runs) - rank) * np.diag(np.linalg.inv(design.T @ design))
    table = pd.DataFrame({"ratio": np.exp(effects), "error": np.sqrt(variances)}, design.columns)
    return table.loc[[*removed, *gaps]].sort_values("ratio", ascending=False)


if __name__ == "__main__":
    print(costs(pd.read_csv(RUNS)).round(2).to_string())
