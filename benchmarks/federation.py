"""Accuracy beside LightGBM and under absence, membership in digests, and a simulation's speed.

    python benchmarks/federation.py [accuracy] [recovery] [natural] [membership] [speed] [--seeds 2]

The defaults were chosen on R's development tables in tables.py, on mfeat and on made-up clusters.

``speed`` runs Flower's own runtime too, which needs ``pip install "flwr[simulation]"``.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from harness import in_process, print_table, public_table, timed
from sklearn.metrics import r2_score, roc_auc_score

import stayfit
from stayfit.federation import descent
from stayfit.federation.derivation import derive
from stayfit.federation.digests import plain_digests, private_digests
from stayfit.federation.ledger import Ledger
from stayfit.federation.moderator import FEWEST_STEPS, Moderator
from stayfit.federation.privacy import RandomSource
from stayfit.federation.settings import Training
from stayfit.federation.simulation import InProcess
from stayfit.federation.site import Consent, Site
from stayfit.learning.metrics import auc
from stayfit.options import Problem
from stayfit.table.table import open_table

TABLES = ("digits", "satellite", "letter")
NATURAL = ("flights", "adult", "bike_hourly", "communities_crime")  # each has a column of sites
EVEN = ("adult", "magic", "letter", "satellite", "california_housing")
MOST_ROWS = 12_000


def load(name, seed):
    if name != "digits":
        frame, facts = public_table(name, seed)
        return frame, facts["target"]
    from sklearn.datasets import load_digits

    rows, digits = load_digits(return_X_y=True)
    frame = pl.DataFrame(rows).with_columns(digit=pl.Series(digits).cast(pl.String))
    return frame.sample(fraction=1, shuffle=True, seed=seed), "digit"


def skewed_sites(frame, target, seed, count=4, concentration=0.1):
    """Sites, largest first, among which each class is split by a Dirichlet draw."""
    random, labels = np.random.default_rng(seed), frame[target].to_numpy()
    owners = np.zeros(len(frame), int)
    while np.bincount(owners, minlength=count).min() < 20:
        for label in np.unique(labels):
            shares = random.dirichlet([concentration] * count)
            owners[labels == label] = random.choice(count, (labels == label).sum(), p=shares)
    order = np.argsort(-np.bincount(owners))
    return {f"site {rank}": frame.filter(owners == owner) for rank, owner in enumerate(order)}


def schedules(sites, rounds):
    """The largest site leaves after round 10; or all leave, after rounds 10, 17, 24 and 31."""
    leaving = {name: range(11 + 7 * rank, rounds + 1) for rank, name in enumerate(sites)}
    return {"nobody": {}, "largest": {"site 0": leaving["site 0"]}, "all": leaving}


def points(y, scores, outcome):
    """AUC or accuracy in %, or -100 × the log of the RMSE, whose differences are in % too."""
    if outcome.task == "regression":
        return -50 * np.log(np.mean((y - scores) ** 2))
    return 100 * (
        np.mean(scores.argmax(axis=1) == y) if scores.shape[1] > 2 else auc(y, scores[:, 1])
    )


def behind_pooled(name, seed, rounds):
    """Points behind LightGBM on all the rows, with a table split evenly among four sites."""
    frame, target = load(name, seed)
    test, train = frame[: len(frame) // 4], frame[len(frame) // 4 :].head(MOST_ROWS)
    sites = {f"site {at}": train[at::4] for at in range(4)}
    model = stayfit.federate(sites, target=target, rounds=rounds, seed=seed).model
    outcome, method = model.outcome, "predict_proba" if model.outcome.classes else "predict"
    (x, y), (new, truth) = (
        (model.schema.encode(table), outcome.encode(table, target))
        for table in map(open_table, (train, test))
    )
    learner = lightgbm.LGBMClassifier if outcome.classes else lightgbm.LGBMRegressor
    text = np.flatnonzero(model.schema.categorical).tolist()

    def boosted(rows):
        fitted = learner(verbose=-1, n_jobs=1).fit(x[rows], y[rows], categorical_feature=text)
        return points(truth, getattr(fitted, method)(new), outcome)

    pooled, own = boosted(slice(None)), points(truth, getattr(model, method)(test), outcome)
    return pooled - own, pooled - boosted(slice(0, None, 4))


def accuracy(seeds, rounds):
    found = {n: np.mean([behind_pooled(n, s, rounds) for s in range(seeds)], axis=0) for n in EVEN}
    rows = [
        {"model": model} | {name: f"{behind[at]:.1f}" for name, behind in found.items()}
        for at, model in enumerate(["federate", "one site's LightGBM"])
    ]
    print_table("Points behind LightGBM on the pooled rows", rows)


class QuietSite(Site):
    """A site that trains no model of its own, which these figures do not need."""

    def _alone(self):
        return {"rows": 0}


# Each method's options. Where no site gives digests, last updates are replayed.
METHODS = {
    "FedAvg": {"digests": "off"},
    "replay": {},
    "plain": {"digests": "plain"},
    "plain, mix any": {"digests": "plain", "mix": "any"},
    "private, ε = 4": {},
    "private, ε = 1": {"epsilon": 1.0},
}


def models(sites, target, seed, rounds, wanted):
    """The model for each wanted pair of a method and a schedule."""
    tables = {name: open_table(rows) for name, rows in sites.items()}
    declaration, _ = derive(list(tables.values()), target, (), Problem())
    for method, schedule in wanted:
        training = Training(rounds=rounds, seed=seed, **METHODS[method])
        consent = Consent("off" if method == "replay" else training.digests)
        members = {
            name: QuietSite(table, declaration, consent, Ledger(), seed=(seed, at + 1))
            for at, (name, table) in enumerate(tables.items())
        }
        transport = InProcess(members, schedules(sites, rounds)[schedule])
        moderator = Moderator(transport, declaration, training)
        moderator.run()
        network = declaration.network(moderator.state.best)
        yield (method, schedule), stayfit.Model(declaration.schema, declaration.outcome, network)


def accuracies(frame, target, seed, rounds):
    """Each method's accuracy under each schedule, on a fifth of the rows that no site has."""
    test, sites = frame[: len(frame) // 5], skewed_sites(frame[len(frame) // 5 :], target, seed)
    wanted = [(method, schedule) for method in METHODS for schedule in ("largest", "all")]
    trained = models(sites, target, seed, rounds, [("FedAvg", "nobody"), *wanted])
    return {key: np.mean(model.predict(test) == test[target].to_numpy()) for key, model in trained}


def recovery(seeds, rounds):
    columns = {}
    for name in TABLES:
        runs = [accuracies(*load(name, seed), seed, rounds) for seed in range(seeds)]
        columns[name] = {key: 100 * np.mean([run[key] for run in runs]) for key in runs[0]}

    def recovered(mean, method, schedule):
        lost = mean["FedAvg", "nobody"] - mean["FedAvg", schedule]
        return f"{100 * (mean[method, schedule] - mean['FedAvg', schedule]) / lost:.0f}"

    def table(title, cell, shown):
        rows = [
            {"method": method}
            | {n: " / ".join(cell(mean, method, s) for s in shown) for n, mean in columns.items()}
            for method in METHODS
        ]
        print_table(f"{title}: {' / '.join(shown)} absent", rows)

    table("Accuracy, %", lambda mean, *key: f"{mean[key]:.1f}", ("largest", "all"))
    nobody = {name: f"{mean['FedAvg', 'nobody']:.1f}" for name, mean in columns.items()}
    print_table("Accuracy of FedAvg with nobody absent, %", [nobody])
    table("Lost accuracy recovered, %", recovered, ("largest", "all"))


def natural_scores(name, seed, rounds):
    """AUC or R² where a table's own domains are the sites, and the largest leaves."""
    frame, facts = public_table(name)
    frame, target = frame.sample(fraction=1, shuffle=True, seed=seed), facts["target"]
    test, rest = frame[: len(frame) // 5], frame[len(frame) // 5 :].drop(facts["time"] or [])
    parts = sorted(
        rest.head(MOST_ROWS).partition_by(facts["domain"], include_key=False), key=len, reverse=True
    )
    sites = {f"site {rank}": rows for rank, rows in enumerate(parts)}
    wanted = [("FedAvg", "nobody")]
    wanted += [(method, "largest") for method in ("FedAvg", "replay", "plain", "private, ε = 4")]
    return {
        key: r2_score(test[target], model.predict(test))
        if facts["task"] == "regression"
        else roc_auc_score(test[target], model.predict_proba(test)[:, 1])
        for key, model in models(sites, target, seed, rounds, wanted)
    }


def natural(seeds, rounds):
    runs = {name: [natural_scores(name, seed, rounds) for seed in range(seeds)] for name in NATURAL}
    rows = [
        {"method": key[0], "absent": key[1]}
        | {name: f"{np.mean([run[key] for run in found]):.3f}" for name, found in runs.items()}
        for key in runs[NATURAL[0]][0]
    ]
    print_table("AUC or R², with each table's own sites", rows)


def membership_auc(frame, target, seed, make):
    """The best of three tests that tell a site's 1,000 rows from as many others, by its digests."""
    declaration = derive([open_table(frame)], target, (), Problem())[0]
    table, inputs = open_table(frame.head(2000)), declaration.inputs
    encoded = inputs.encode(inputs.expand(declaration.schema.encode(table)))
    y, member = (
        declaration.outcome.encode(table, target).astype(int),
        np.arange(len(table)) % 2 == 0,
    )
    digests = make(
        declaration, encoded[member], y[member], RandomSource(np.random.default_rng(seed).bytes)
    )
    evidence = np.full((3, len(y)), np.nan)
    for group in np.unique(digests.groups):
        # The tester knows each class's mean, and the covariance within classes.
        rows, centre = y == group, encoded[y == group].mean(axis=0)
        own, mixed = encoded[rows] - centre, digests.encoded[digests.groups == group] - centre
        noise = (digests.noise / digests.counts.mean()) ** 2 * digests.counts.mean()
        precision = np.linalg.inv(np.cov(own.T) + (noise + 0.05) * np.eye(inputs.width))
        lengths = np.sqrt(np.einsum("ij,jk,ik->i", own, precision, own))
        evidence[0, rows] = -np.linalg.norm(own[:, None] - mixed, axis=2).min(axis=1)
        evidence[1, rows] = (own @ mixed.T).max(axis=1) / np.linalg.norm(own, axis=1)
        evidence[2, rows] = (own @ precision @ mixed.T).max(axis=1) / lengths
    known = ~np.isnan(evidence[0])
    return [auc(member[known], test[known]) for test in evidence]


def membership(*_):
    makers = {
        "plain, 4 rows": lambda d, x, y, chance: plain_digests(d, x, y, 4, chance),
        "plain, 8 rows": lambda d, x, y, chance: plain_digests(d, x, y, 8, chance),
        "private, ε = 4": lambda d, x, y, chance: private_digests(d, x, y, 128, 4.0, chance),
    }

    def best(name, make):
        areas = [membership_auc(*load(name, seed), seed, make) for seed in range(10)]
        return round(np.mean(areas, axis=0).max(), 3)

    rows = [{"digests": k} | {n: best(n, make) for n in TABLES} for k, make in makers.items()]
    print_table("AUC of a membership test", rows)


def hundred_sites():
    frame, target = load("letter", 0)
    return {f"site {at:02}": frame[at::100] for at in range(100)}, target


def run_stayfit(rounds, digests):
    sites, target = hundred_sites()
    absent = {name: range(11, rounds + 1) for name in list(sites)[:25] if digests != "off"}
    run = timed(
        stayfit.federate, sites, target=target, rounds=rounds, digests=digests, absent=absent
    )
    return run.cpu, run.wall


def run_flower(rounds, scored):
    """FedAvg with the same network and steps. If ``scored``, sites score each round, as ours do."""
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    os.environ |= {"FLWR_DISABLE_UPDATE_CHECK": "1", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # Even with its telemetry off, Ray asks the clouds' metadata services unless it finds this file.
    os.environ["HOME"] = str(folder := Path(tempfile.mkdtemp()))
    (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    import psutil
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    sites, target = hundred_sites()
    declaration = derive(list(map(open_table, sites.values())), target, (), Problem())[0]
    client, server, training = ClientApp(), ServerApp(), Training()
    random = np.random.default_rng(0)
    for at, rows in enumerate(sites.values()):
        site = Site(open_table(rows), declaration, Consent("off"), Ledger())
        np.save(folder / f"{at}.npy", np.hstack(site.draw(len(site.y), random)))
    width, steps, batch = declaration.inputs.width, FEWEST_STEPS, descent.BATCH
    network = declaration.architecture

    def received(message, context, count):
        """The general model, some of the site's rows, and its weight."""
        stored = np.load(folder / f"{context.node_config['partition-id']}.npy")
        drawn = stored[np.random.default_rng().integers(len(stored), size=count)]
        examples = descent.Examples(*np.hsplit(drawn, [width, 2 * width]))
        weights = message.content["arrays"].to_numpy_ndarrays()[0]
        return weights, examples, {"num-examples": len(stored)}

    @client.train()
    def train(message, context):
        weights, examples, counted = received(message, context, steps * batch)
        trained = network.descend(weights, examples, training.learning_rate, descent.LEAST_DECAY)
        reply = RecordDict({"arrays": ArrayRecord([trained]), "metrics": MetricRecord(counted)})
        return Message(reply, reply_to=message)

    @client.evaluate()
    def evaluate(message, context):
        weights, examples, counted = received(message, context, 40)  # as many as a site holds out
        metrics = MetricRecord(counted | {"loss": network.loss(weights, examples)})
        return Message(RecordDict({"metrics": metrics}), reply_to=message)

    children = []

    @server.main()
    def main(grid, _):
        first = ArrayRecord([network.first_weights(0)])
        strategy = FedAvg(
            fraction_evaluate=int(scored), min_train_nodes=100, min_available_nodes=100
        )
        result = strategy.start(grid, first, num_rounds=rounds)
        assert len(result.train_metrics_clientapp) == rounds
        assert len(result.evaluate_metrics_clientapp) == rounds * scored
        # Ray's processes are killed afterwards, and their time would not be counted.
        children.extend(sum(p.cpu_times()[:2]) for p in psutil.Process().children(recursive=True))

    settings = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
    settings["init_args"] = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    run = timed(run_simulation, server, client, num_supernodes=100, backend_config=settings)
    return run.cpu + sum(children), run.wall


RUNNERS = {
    "stayfit, FedAvg": lambda rounds: run_stayfit(rounds, "off"),
    "stayfit, private digests, 25 sites absent": lambda rounds: run_stayfit(rounds, "private"),
    "Flower, FedAvg, scoring each round": lambda rounds: run_flower(rounds, True),
    "Flower, FedAvg, no scoring": lambda rounds: run_flower(rounds, False),
}


def speed(_, rounds):
    """Each runner in a process of its own, so that its peak memory is its own."""
    rows = []
    stayfit.federate({"all": load("digits", 0)[0]}, target="digit", rounds=1)  # compiles, once
    for name in RUNNERS:
        command = [sys.executable, __file__, "--rounds", str(rounds), "--runner", name]
        done = in_process(*command, FLWR_LOG_LEVEL="ERROR")
        cpu, wall = map(float, done.output.split()[-2:])
        rows.append({"runner": name, "CPU s": cpu, "wall s": wall, "peak MB": round(done.peak)})
    rows = [row | {"times less than the last": rows[-1]["CPU s"] / row["CPU s"]} for row in rows]
    print_table(f"100 sites, {rounds} rounds", rows)


if __name__ == "__main__":
    parts = {
        "accuracy": accuracy,
        "recovery": recovery,
        "natural": natural,
        "membership": membership,
        "speed": speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--runner", choices=RUNNERS, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.runner:
        print(*RUNNERS[asked.runner](asked.rounds))
    for part in [] if asked.runner else asked.parts:
        parts[part](asked.seeds, asked.rounds)
