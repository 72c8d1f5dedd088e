"""`pclp compare`, from its flags to its files."""

import json
import shutil
import statistics

import numpy as np
import pytest
import scipy.stats

from pclp_jax import _files, main, pipeline
from pclp_jax._sharding import Shard
from pclp_jax.errors import UserError
from tests.support import flags, pclp, read_csv, table, write, write_table

OWN = """
import dataclasses
from pclp_jax.methods.baselines.supervised import RidgeRegression

@dataclasses.dataclass(frozen=True)
class Own(RidgeRegression):
    bad_seed: int = 0

    def fit(self, task):
        assert task.config.seed != self.bad_seed, "it broke"
        return super().fit(task)
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working directory with a.npz, which has test rows, and b.npz, which has none."""
    monkeypatch.chdir(tmp_path)
    write_table("a.npz")
    rows = table(seed=1).train
    np.savez("b.npz", X=rows.inputs.matrix, Y=rows.labels)
    return tmp_path


@pytest.fixture
def fits(monkeypatch):
    """The settings of each fit that is made."""
    made, train = [], pipeline.train
    monkeypatch.setattr(pipeline, "train", lambda settings, *rest: made.append(settings) or train(settings, *rest))
    return made


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("pclp_jax.compare.plots.write", lambda *_: None)


def compare(capsys, *arguments, status=0):
    capsys.readouterr()
    got = main.main(["compare", "--output=out", "--config.links=False", *arguments])
    output = capsys.readouterr()
    assert got == status, output.err
    return output.err if status == 2 else json.loads(output.out)


def test_the_tables_hold_what_single_runs_give(here, capsys):
    counts = compare(capsys, "--data=a.npz,b.npz", "--methods=ridge,pclp_direct", "--shares=0.05,0.1", "--seeds=1,2,3")
    assert (counts["finished"], counts["failed"], counts["pending"]) == (24, 0, 0)
    runs = read_csv("out/results.csv")

    def scores(method):
        return [float(r["mAP"]) for r in runs if (r["data"], r["share"], r["method"]) == ("b", "0.05", method)]

    alone = {"method": "ridge", "seed": 2, "data": {"path": "b.npz", "labeled_fraction": 0.05, "test_fraction": 0.3}}
    assert scores("ridge")[1] == pytest.approx(pclp(capsys, "--config=fast", *flags(alone))["test"]["mAP"], abs=1e-3)
    repeated = pclp(capsys, f"--config=out/{runs[-1]['folder']}/settings.json", "--workdir=again")
    assert float(runs[-1]["mAP"]) == pytest.approx(repeated["test"]["mAP"], abs=1e-3)

    page, latex = (here / "out/table.md").read_text("utf-8"), (here / "out/table.tex").read_text("utf-8")
    worse, better = sorted((scores("ridge"), scores("pclp_direct")), key=statistics.mean)
    assert f"| **{statistics.mean(better):.1f} ± {statistics.stdev(better):.1f}** |" in page
    assert f"| {statistics.mean(worse):.1f} ± {statistics.stdev(worse):.1f} |" in page
    assert rf"\textbf{{{statistics.mean(better):.1f} $\pm$ {statistics.stdev(better):.1f}}}" in latex
    test = scipy.stats.ttest_rel(scores("pclp_direct"), scores("ridge"))
    low, high = test.confidence_interval()
    assert f"({low:+.2f} to {high:+.2f}), p = {test.pvalue:.3f}" in page
    assert "sample standard deviation" in page and "sample standard deviation" in latex
    drawn = {f"{name}.{kind}" for name in ("scores", "co_occurrence_1", "co_occurrence_2") for kind in ("png", "pdf")}
    assert {path.name for path in (here / "out/plots").iterdir()} == drawn


def test_only_runs_whose_settings_or_labels_are_new_are_made(here, capsys, fits, no_plots):
    arguments = ["--methods=ridge", "--shares=0.2", "--seeds=1"]
    compare(capsys, "--data=a.npz", *arguments)
    compare(capsys, "--data=a.npz", *arguments, "--seeds=1,2")
    compare(capsys, f"--data={shutil.copy('a.npz', 'moved.npz')}", *arguments, "--sweep=pclp.epochs=1,2")
    assert [settings.seed for settings in fits] == [1, 2]

    compare(capsys, "--data=a.npz", *arguments, "--config.data.val_fraction=0.2")
    corrected = table()
    corrected.test.labels[0] = 1 - corrected.test.labels[0]
    compare(capsys, f"--data={write_table('a.npz', corrected)}", *arguments)
    assert len(fits) == 4


def test_a_share_that_was_asked_for_is_not_the_run_of_a_config_that_has_it_for_other_data(here, capsys, no_plots):
    labeled = []
    for shares in ([], ["--shares=0.05"]):
        compare(capsys, "--config=voc", "--data=a.npz", "--methods=ridge", "--seeds=1", *shares)
        labeled.append(read_csv("out/results.csv")[0]["labeled"])
    assert labeled == ["400", "20"]


def test_a_run_that_fails_spares_the_others_and_is_tried_again(here, capsys, fits, no_plots):
    source = write(here / "compared_method.py", OWN)
    arguments = ["--data=a.npz", "--methods=compared_method:Own,ridge", "--seeds=1,2", "--config.custom.bad_seed=1"]
    for _ in range(2):
        counts = compare(capsys, *arguments, status=1)
    assert counts["errors"] == {"compared_method:Own on a, seed 1": "AssertionError: it broke"}
    assert len(fits) == 5
    failed, *others = read_csv("out/results.csv")
    assert (failed["status"], failed["mAP"], {run["status"] for run in others}) == ("failed", "", {"finished"})
    assert "it broke" in (here / "out" / failed["folder"] / "error.txt").read_text()
    line = (here / "out/table.md").read_text("utf-8").splitlines()[2]
    assert "(1 of 2 seeds)" in line and "**" not in line

    write(source, OWN + "# Its author has changed something.\n")
    compare(capsys, *arguments, status=1)
    assert [settings.method_name for settings in fits[5:]] == ["compared_method:Own"] * 2


def test_a_stopped_run_on_pixels_resumes(here, scenes, capsys, caplog, monkeypatch, no_plots):
    changes = flags({"backbone.image_size": 16, "train.warmup_epochs": 1})
    arguments = ["--config=demo", f"--data={scenes}", "--methods=asl", "--shares=0.5", "--seeds=1", *changes]

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(pipeline, "score_new_rows", stop)
        assert main.main(["compare", "--output=out", "--config.links=False", *arguments]) == 130
    assert list(here.glob("out/cells/*/checkpoints/warmup"))
    monkeypatch.setattr("pclp_jax.training.loop._StageRun._train", None)
    assert compare(capsys, *arguments)["finished"] == 1
    assert not list(here.glob("out/cells/*/checkpoints"))


def test_the_tasks_of_an_array_make_each_run_once(here, capsys, fits, monkeypatch, no_plots):
    arguments = ["--data=a.npz", "--methods=ridge", "--seeds=1,2,3,4,5", "--shard=slurm"]
    for part, value in {"MIN": 3, "MAX": 4, "COUNT": 2, "ID": 4}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{part}", str(value))
    assert compare(capsys, *arguments)["pending"] == 3
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    with _files.folder_lock(here / "out" / read_csv("out/results.csv")[0]["folder"], wait=False):
        assert compare(capsys, *arguments)["pending"] == 1  # Another process has that one.
    assert compare(capsys, *arguments, "--shard=0/2")["pending"] == 0
    assert [settings.seed for settings in fits] == [2, 4, 3, 5, 1]
    with pytest.raises(UserError, match="no gaps"):
        Shard.parse(
            "slurm", {f"SLURM_ARRAY_TASK_{k}": v for k, v in {"ID": "1", "MIN": "1", "MAX": "7", "COUNT": "3"}.items()}
        )


def test_rows_take_keys_configs_and_swept_values(here, capsys, fits):
    write(here / "other.py", "def get_config(variant): return {'method': 'ridge', 'prior': variant}")
    rows = "--methods=ridge:prior=none:train.folds=2,config=other.py:factorized"
    compare(capsys, "--data=a.npz", rows, "--seeds=1", "--sweep=alpha=0.5,2", "--config.train.folds=4")
    found = [(each.method_name, each.prior, each.alpha, each.train.folds) for each in fits]
    assert found == [
        ("ridge", *rest) for rest in [("none", 0.5, 2), ("none", 2, 2), ("factorized", 0.5, 4), ("factorized", 2, 4)]
    ]
    assert [run["sweep.alpha"] for run in read_csv("out/results.csv")] == ["0.5", "2"] * 2
    assert (here / "out/plots/sweep_alpha.pdf").exists()


@pytest.mark.parametrize(
    ("protocol", "shares", "wanted"),
    [
        ("single_positive", [], (1, True, 1, 0)),
        ("known_entries", ["--shares=0.4"], (1, False, 0.4, 0)),
        ("false_candidates", ["--shares=0.4"], (1, False, 1, 0.4)),
    ],
)
def test_a_protocol_replaces_the_configs_own_share(protocol, shares, wanted, here, capsys, fits, no_plots):
    compare(capsys, "--config=voc", "--data=a.npz", "--methods=ridge", "--seeds=1", f"--protocol={protocol}", *shares)
    data = fits[0].data
    assert (data.labeled_fraction, data.single_positive, data.known_fraction, data.false_fraction) == wanted
    assert float(read_csv("out/results.csv")[0]["mAP"]) > 80


def test_names_stay_text(here, capsys):
    name = r"=a_b|$\x$ 5%, #1"
    shutil.copy("a.npz", f"{name}.npz")
    compare(capsys, f"--data={name}.npz", "--methods=ridge", "--seeds=1")
    assert read_csv("out/results.csv")[0]["data"] == f"'{name}"
    assert r"| =a_b\|\$\\x\$ 5%, #1 |" in (here / "out/table.md").read_text("utf-8")
    assert r"& =a\_b\textbar{}\$\textbackslash{}x\$ 5\%, \#1 \\" in (here / "out/table.tex").read_text("utf-8")


def test_the_lowest_loss_is_the_best(here, capsys, no_plots):
    arguments = ["--data=a.npz", "--methods=ridge", "--seeds=1", "--sweep=data.labeled_fraction=0.03,1"]
    compare(capsys, *arguments, "--metric=hamming_loss")
    few, every = (float(run["hamming_loss"]) for run in read_csv("out/results.csv"))
    assert every < few
    assert f"| **{every:.3f}** |" in (here / "out/table.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--methods=ridge,rigde", "method=rigde is not one of"),
        ("--methods=nowhere:Own", "cannot be imported"),
        ("--methods=ridge:alpah=1", "Did you mean alpha"),
        ("--methods=ridge:seed=4", "seed comes from --seeds"),
        ("--data=c.npz", "c.npz does not exist"),
        ("--shares=5%", "must be numbers"),
        ("--shares=5", "labeled_fraction must be from 0 to 1"),
        ("--seeds=1.5", "whole numbers"),
        ("--sweep=alpha", "KEY=VALUE,VALUE"),
        ("--config.custom.size=2", "None of --methods has the setting custom.size"),
        ("--protocol=known_entries", "needs --shares"),
        ("--protocol=all", "not one of labeled_share"),
        ("--metric=map", "not one of mAP"),
        ("--baseline=cap", "not one of the table's rows: ridge"),
        ("--shard=2/2", "I from 0"),
    ],
)
def test_a_mistake_shows_before_any_run(argument, message, here, capsys, fits):
    assert message in compare(capsys, "--data=a.npz", "--methods=ridge", argument, status=2)
    assert not fits and not (here / "out").exists()


def test_somebody_elses_results_are_not_replaced(here, capsys):
    theirs = write(here / "out/results.csv", "theirs")
    assert "would replace" in compare(capsys, "--data=a.npz", "--methods=ridge", status=2)
    assert theirs.read_text() == "theirs"
