"""GraphKT with attention along the graph: test scores, and an ablation by relation."""

import tempfile
import time
from functools import partial

from common import load_benchmark_split, parse_arguments

import graphkt as kt
from graphkt.transforms import AddCoPracticeEdges, AddImplicitEdges, RewireEdges

NEARBY_IDS = "question__similar__question"


def score_test_students():
    for name in arguments.logs:
        train, test = load_benchmark_split(arguments.data, name)
        embedding = kt.Text() if name == "xes3g5m" else None  # needs the extra `text`
        start = time.process_time()
        model = kt.GraphKT(layers=2, members=2, embedding=embedding).fit(train)
        seconds = time.process_time() - start
        print(f"{name}, fitted in {seconds:.0f} s of CPU\n{kt.evaluate(model, test)}", flush=True)


def ablate_relations():
    """Compare sets of relations on a quarter of the training students of ASSIST09."""
    train, valid = load_benchmark_split(arguments.data, "assist09")[0].split(0.25, seed=5)
    edges = [AddImplicitEdges(top_k=8), AddCoPracticeEdges(top_k=16)]
    rewired = [*edges, RewireEdges(["tests", "similar", "co_practised"])]
    relations = ["same_question", "shared_skill", NEARBY_IDS, "co_practised"]
    create_model = partial(kt.GraphKT, layers=1, transform=edges)
    models = {
        "no attention": kt.GraphKT(),
        "no relation": create_model(relations=[]),
        **{name: create_model(relations=[name]) for name in relations},
        "all": create_model(relations=relations),
        "all, rewired": create_model(relations=relations, transform=rewired),
    }
    with tempfile.TemporaryDirectory() as cache:
        for baseline in ("no relation", "all, rewired"):  # the second reuses the fits
            print(kt.compare(models, train, test=valid, baseline=baseline, cache=cache), flush=True)


JOBS = {"test": score_test_students, "relations": ablate_relations}
logs_option = {"nargs": "+", "default": ["assist09", "assist17", "xes3g5m"]}
arguments = parse_arguments(__doc__, JOBS, logs=logs_option)
for job in arguments.jobs:
    JOBS[job]()
