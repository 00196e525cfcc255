"""Send each epoch's scores to TensorBoard, or let Optuna prune a search's poor trials."""

import argparse

import graphkt as kt


def fit_with_tensorboard(train, arguments):
    from torch.utils.tensorboard import SummaryWriter  # pip install tensorboard

    with SummaryWriter(arguments.out) as writer:

        def write_scalars(record):
            for name in ("loss", "score"):
                if name in record:  # a stage without validation answers has no score
                    writer.add_scalar(f"{record['model']}/{name}", record[name], record["epoch"])

        model = kt.DKT(max_epochs=arguments.epochs).fit(train, callbacks=[write_scalars])
    print(f"to see the curves, run: tensorboard --logdir {arguments.out}")
    return model


def fit_with_pruning(train, arguments):
    import optuna  # pip install optuna

    def run_trial(trial):
        def report_score(record):
            trial.report(record["score"], record["epoch"])
            if trial.should_prune():
                raise optuna.TrialPruned  # propagates through `fit`

        model = kt.DKT(lr=trial.suggest_float("lr", 1e-5, 0.1, log=True))
        # Every trial has the same seed, and so holds out the same validation students of `train`.
        model.set_params(max_epochs=arguments.epochs).fit(train, callbacks=[report_score])
        return max(record["score"] for record in model.history_)

    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    with kt.quiet():
        study.optimize(run_trial, n_trials=arguments.trials)
    pruned_trials = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    print(f"pruned {len(pruned_trials)} of {len(study.trials)} trials; best: {study.best_params}")
    return kt.DKT(max_epochs=arguments.epochs, **study.best_params).fit(train)


FIT_FUNCTIONS = {"tensorboard": fit_with_tensorboard, "optuna": fit_with_pruning}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tool", choices=FIT_FUNCTIONS)
parser.add_argument("--data", help="a table of answers; by default, simulated students")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--trials", type=int, default=12, help="of Optuna's search")
parser.add_argument("--out", default="runs/dkt", help="the directory of TensorBoard's events")
arguments = parser.parse_args()

log = kt.read_log(arguments.data) if arguments.data else kt.datasets.Simulated(students=100).log
train, test = log.split(test=0.2)
print(kt.evaluate(FIT_FUNCTIONS[arguments.tool](train, arguments), test))
