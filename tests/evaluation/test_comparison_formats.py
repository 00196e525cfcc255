import gzip

import pandas as pd
import pytest

import graphkt as kt
from graphkt.evaluation.comparison import Comparison

EXPECTED_LATEX = r"""\begin{table}
\centering\scriptsize
\begin{tabular}{llllll}
\hline
model & AUC & behind the best {[}95\%{]} & log loss & calibration & s a fit \\
\hline
a\_b \& \textbackslash{}c & \textbf{0.8000 $\pm$ 0.0100 (leaked)} & best & 0.5000 & 0.0200 & 1.5 \\
{[}d{]} & 0.7500 $\pm$ 0.0100 & -0.0500 {[}-0.0600, -0.0400{]} & 0.5000 & 0.0200 & 1.5 \\
\hline
\end{tabular}
\caption{Protocol: next step; 2 runs. CAPTION}
\end{table}
""".replace("CAPTION", r"AUC: the mean $\pm$ the standard deviation over runs. Bold: the best AUC.")


@pytest.fixture
def comparison():
    columns = {
        "auc": [0.8, 0.75],
        "auc_std": 0.01,
        "behind": [0, -0.05],
        "behind_low": [0, -0.06],
        "behind_high": [0, -0.04],
        "log_loss": 0.5,
        "calibration_error": 0.02,
        "seconds": 1.5,
        "leaked": [True, False],
        "unverified": False,
        "hindsight": False,
        "runs": 2,
        "protocol": "next step",
    }
    table = pd.DataFrame(columns, pd.Index([r"a_b & \c", "[d]"], name="model"))
    return Comparison(table, table.reset_index())


@pytest.mark.parametrize("name", ["t.tex", "T.TEX"])
def test_save_tex_writes_escaped_latex(comparison, tmp_path, name):
    comparison.save(tmp_path / name)
    assert (tmp_path / name).read_text() == EXPECTED_LATEX


@pytest.mark.parametrize("name", ["t.xlsx", "t.md", "t.tsv", "t.json.gz", "t.csv.zip"])
def test_save_rejects_unknown_suffix(comparison, tmp_path, name):
    with pytest.raises(kt.SettingError, match=r"Use one of \.csv, .*\.json, \.tex"):
        comparison.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["t.csv.gz", "T.CSV.GZ"])
def test_save_gz_compresses_csv(comparison, tmp_path, name):
    comparison.save(tmp_path / name)
    assert gzip.decompress((tmp_path / name).read_bytes()).startswith(b"model,auc,")
