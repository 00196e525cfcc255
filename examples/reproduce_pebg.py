"""Tables 1, 2 and 3 and Figure 3 of the PEBG paper (Liu et al., IJCAI 2020), without its leak.

With --leaked, the protocol of the paper's published code is run as well: difficulty over all
students, test ones too, and only each student's first 200 answers. Its scores are labelled leaked.
An interrupted run resumes from its completed fits.
"""

import argparse
import functools
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import graphkt as kt
from graphkt.export import to_csv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--assist09", nargs="?", const="", metavar="PATH")
parser.add_argument("--assist12", nargs="?", const="", metavar="PATH")
parser.add_argument(
    "--ednet", nargs="?", const="", metavar="PATH", help="KT1, or a table of answers"
)
parser.add_argument(
    "--simulated", action="store_true", help="use a small simulated log, as a quick test"
)
parser.add_argument("--leaked", action="store_true")
parser.add_argument("--runs", type=int, default=5)
parser.add_argument("--out", type=Path, default=Path("results/pebg"))
arguments = parser.parse_args()

paths = {"ASSIST09": arguments.assist09, "ASSIST12": arguments.assist12, "EdNet": arguments.ednet}
paths = {name: path for name, path in paths.items() if path is not None}
logs = {}
if arguments.simulated:
    logs["simulated"] = kt.datasets.Simulated(students=60, questions=30, skills=4, answers=12).log
elif not paths:
    paths = {"ASSIST09": "", "ASSIST12": "", "EdNet": ""}  # download all three
try:
    for name, path in paths.items():
        is_table = name == "EdNet" and ".csv" in path
        logs[name] = (
            kt.read_log(path) if is_table else getattr(kt.datasets, name)(path=path or None).log
        )
except kt.DataError as error:
    raise SystemExit(f"error: {error}") from None

epoch_limit = {"max_epochs": 3} if arguments.simulated else {}
HEADS = {
    "DKT": functools.partial(kt.DKT, **epoch_limit),
    "DKVMN": functools.partial(kt.DKVMN, **epoch_limit),
}
VARIANTS = {
    "RER": {"explicit": False},
    "RIS": {"implicit": False},
    "RPL": {"fusion": "concat"},
    "RPF": {"fusion": "dense"},
    "PEBG": {},
}
BASELINES = {
    "BKT": kt.BKT(),
    "DKT": HEADS["DKT"]("skill"),
    "DKVMN": HEADS["DKVMN"]("skill"),
    "KTM": kt.KTM(),
    "DKT-Q": HEADS["DKT"]("question"),
    "DKVMN-Q": HEADS["DKVMN"]("question"),
    "DHKT": kt.DHKT(**epoch_limit),
}
PEBG_ROWS = {f"{variant}+{head}": (variant, head) for variant in VARIANTS for head in HEADS}
GRAPHKT_DEFAULTS = {
    f"PEBG+{head}, our default": create_head(kt.PEBG(**epoch_limit))
    for head, create_head in HEADS.items()
}


def create_paper_pebg(variant, seed=0):
    return kt.PEBG(difficulty="raw", seed=seed, **VARIANTS[variant], **epoch_limit)


@functools.lru_cache(1)
def pretrain_pebg(name, variant, seed, is_leaked):
    """Fit one PEBG for both heads: on all students if `is_leaked`, else on the training ones."""
    log = logs[name] if is_leaked else logs[name].split(0.2, seed=seed)[0].split(0.1, seed=seed)[0]
    return create_paper_pebg(variant, seed).fit(log)


def fit_head_on_pebg(name, variant, head, is_leaked, train, seed):
    return HEADS[head](pretrain_pebg(name, variant, seed, is_leaked), seed=seed).fit(
        *train.split(0.1, seed=seed)
    )


def compare_models(name, is_leaked):
    """Return each model's test AUC on the log `name`, formatted as mean ± standard deviation."""
    models = BASELINES | {
        row: functools.partial(fit_head_on_pebg, name, variant, head, is_leaked)
        for row, (variant, head) in PEBG_ROWS.items()
    }
    log = logs[name].head(200) if is_leaked else logs[name]
    comparison = kt.compare(
        models if is_leaked else models | GRAPHKT_DEFAULTS,
        log,
        seeds=arguments.runs,
        cache=arguments.out / "fits" / ("leaked" if is_leaked else "leak-free"),
        allow_seen=is_leaked,
    )
    comparison.save(arguments.out / f"{name}-{'leaked' if is_leaked else 'leak-free'}.json")
    return comparison.table.apply(
        lambda row: (
            f"{row.auc:.4f} ± {row.auc_std:.4f}".removesuffix(" ± nan") + " leaked" * row.leaked
        ),
        axis=1,
    )


def report_table(title, table, file_name):
    print(f"\n{title}\n{table.to_string()}", flush=True)
    to_csv(table.rename_axis("row"), arguments.out / file_name)


def compute_statistics(log):
    tag_count = log.graph["question", "skill"].num_edges
    return {
        "students": log.num_students,
        "questions": log.num_questions,
        "skills": log.num_skills,
        "records": len(log),
        "records, first 200 of each student": len(log.head(200)),
        "questions per skill": round(tag_count / log.num_skills, 1),
        "skills per question": round(tag_count / log.num_questions, 3),
        "attempts per question": round(len(log) / log.num_questions, 1),
        "attempts per skill": round(len(log) / log.num_skills),
    }


report_table(
    "Table 1",
    pd.DataFrame({name: compute_statistics(log) for name, log in logs.items()}).map(
        "{:,.10g}".format
    ),
    "table1.csv",
)
columns = {f"{name}, leak-free": compare_models(name, is_leaked=False) for name in logs}
if arguments.leaked:
    columns |= {
        f"{name}, the code's protocol": compare_models(name, is_leaked=True) for name in logs
    }
table = pd.DataFrame(columns).fillna("")
title = f"test AUC over {arguments.runs} runs"
report_table(
    f"Table 2: {title}",
    table.loc[[*BASELINES, "PEBG+DKT", "PEBG+DKVMN", *GRAPHKT_DEFAULTS]],
    "table2.csv",
)
report_table(f"Table 3: {title}", table.loc[[*PEBG_ROWS, *GRAPHKT_DEFAULTS]], "table3.csv")

name, log = next(iter(logs.items()))
figure = Figure((12, 10), layout="constrained")
plotted_models = {row: BASELINES[row] for row in ("DKT-Q", "DKVMN-Q", "DHKT")} | {
    "PEBG": create_paper_pebg("PEBG")
}
for ax, (row, model) in zip(figure.subplots(2, 2).flat, plotted_models.items(), strict=True):
    with kt.quiet():
        kt.plot.embeddings(model.fit(log.split(0.2)[0]), ax=ax).set_title(f"{row} on {name}")
    ax.get_legend().set_visible(row == "DKVMN-Q")
figure.savefig(arguments.out / "figure3.png", dpi=80)
print(f"\nFigure 3 is {arguments.out / 'figure3.png'}")
