"""Writes a comparison as results.csv, table.md and table.tex."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pclp_jax import _files
from pclp_jax.compare.cells import Result
from pclp_jax.compare.grid import LOWER_IS_BETTER, METRICS, PROTOCOLS, Column, Row
from pclp_jax.compare.scores import CONFIDENCE, DEVIATION, Difference, Scores

NAMES = ("results.csv", "table.md", "table.tex")

_FACTS = ("labeled", "test_rows", "adversarial_share", "seconds", "version", "error")
_IN_PERCENT = ("mAP", "micro_f1", "macro_f1", "exact_set_accuracy", "joint_exact_set_accuracy", "best_on_test")
_MISSING = "n/a"
_SMALLEST_P = 0.001
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$"},
    # After the \\ that ends a line, LaTeX would take these for that command's own.
    **{"[": "{[}", "]": "{]}", "*": "{*}"},
}


class Entry(NamedTuple):
    """The plain text of one place in a table."""

    text: str
    is_bold: bool = False


class Table(NamedTuple):
    """A table in no format yet. Its first line is the header."""

    caption: str
    lines: Sequence[Sequence[Entry]]


def write(folder: Path, scores: Scores, cell_folders: Sequence[Path]) -> str:
    """Writes the three files, and returns the text of table.md."""
    _write_runs(folder / "results.csv", scores, cell_folders)
    tables = [_means(scores), *([_differences(scores)] if len(scores.grid.rows) > 1 else [])]
    text = "\n".join(map(markdown, tables))
    _files.write_text(folder / "table.md", text)
    _files.write_text(folder / "table.tex", "% Needs \\usepackage{booktabs}.\n" + "\n".join(map(latex, tables)))
    return text


def status(result: Result) -> str:
    """Whether a run is "finished", has "failed", or is "pending"."""
    return "finished" if "scores" in result else "failed" if "error" in result else "pending"


def _write_runs(path: Path, scores: Scores, cell_folders: Sequence[Path]) -> None:
    grid = scores.grid
    swept = [key for key, _ in grid.rows[0].swept]
    header = ["data", "protocol", "share", "method", *(f"sweep.{key}" for key in swept), "seed", "status"]
    lines = (
        [
            *(cell.column.data, grid.protocol, cell.column.share, cell.row.method, *dict(cell.row.swept).values()),
            *(cell.settings.seed, status(result), *map(result.get("scores", {}).get, METRICS)),
            *(*map(result.get, _FACTS), f"{folder.parent.name}/{folder.name}"),
        ]
        for cell, result, folder in zip(grid.cells, scores.results, cell_folders, strict=True)
    )
    _files.write_csv(path, [*header, *METRICS, *_FACTS, "folder"], lines)


def _digits(scores: Scores) -> int:
    return 1 if scores.grid.metric in _IN_PERCENT else 3


def _means(scores: Scores) -> Table:
    grid, digits = scores.grid, _digits(scores)
    in_bold = {column: scores.best(column, digits) for column in grid.columns}

    def entry(row: Row, column: Column) -> Entry:
        count, (mean, deviation) = len(scores.of(row, column)), scores.mean_and_deviation(row, column)
        if not count:
            return Entry(_MISSING)
        text = f"{mean:.{digits}f}" + (f" ± {deviation:.{digits}f}" if count > 1 else "")
        return Entry(text + _seed_count(scores, count), row in in_bold[column])

    seeds, best = ", ".join(map(str, grid.seeds)), "lowest" if grid.metric in LOWER_IS_BETTER else "highest"
    over = f"as the mean of seeds {seeds}. ± is {DEVIATION}" if len(grid.seeds) > 1 else f"with seed {seeds}"
    sentences = [f"{grid.metric} on the test rows, {over}.", f"The {best} of each column is in bold."]
    if grid.protocol != "labeled_share" or grid.columns[0].share is not None:
        sentences.append(PROTOCOLS[grid.protocol].meaning)
    if grid.metric == "best_on_test":
        sentences.append("Each run's epoch was chosen on the test rows, so these scores are too high.")
    if any(len(scores.of(row, column)) < len(grid.seeds) for row in grid.rows for column in grid.columns):
        sentences.append("Some runs have failed or are pending, as results.csv says. Their entries are never bold.")
    header = [Entry("Method"), *(Entry(grid.heading(column)) for column in grid.columns)]
    lines = [[Entry(row.name), *(entry(row, column) for column in grid.columns)] for row in grid.rows]
    return Table(" ".join(sentences), [header, *lines])


def _differences(scores: Scores) -> Table:
    grid, digits = scores.grid, _digits(scores) + 1
    columns: list[Column | None] = [*grid.columns, *([None] if len(grid.columns) > 1 else [])]

    def entry(found: Difference | None) -> Entry:
        if found is None:
            return Entry(_MISSING)
        text = f"{found.mean:+.{digits}f}"
        if found.p is not None:
            p = f"p < {_SMALLEST_P}" if found.p < _SMALLEST_P else f"p = {found.p:.3f}"
            text += f" ({found.low:+.{digits}f} to {found.high:+.{digits}f}), {p}"
        return Entry(text + _seed_count(scores, found.pairs))

    caption = (
        f"Each row's {grid.metric} minus that of {grid.baseline_row.name}, paired by seed: the mean, its "
        f"{CONFIDENCE:.0%} interval, and the two-sided p-value of a paired t-test, with no correction for the number "
        "of tests. Those need two seeds whose differences vary, and do not cover the choice of data sets."
    )
    header = [Entry("Method"), *(Entry(grid.heading(column) if column else "Mean of all") for column in columns)]
    others = [row for row in grid.rows if row != grid.baseline_row]
    lines = [[Entry(row.name), *(entry(scores.against_baseline(row, each)) for each in columns)] for row in others]
    return Table(caption, [header, *lines])


def _seed_count(scores: Scores, count: int) -> str:
    return "" if count == len(scores.grid.seeds) else f" ({count} of {len(scores.grid.seeds)} seeds)"


def markdown(table: Table) -> str:
    """The table in Markdown. Names stay text, whatever signs they hold."""

    def escaped(text: str) -> str:
        # An underscore inside a word, and a < before a space, mean nothing.
        return re.sub(r"[\\`*\[\]|&~$]|<(?! )|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))

    lines = [[f"**{escaped(text)}**" if is_bold else escaped(text) for text, is_bold in line] for line in table.lines]
    lines.insert(1, ["---"] * len(lines[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{escaped(table.caption)}\n"


def latex(table: Table) -> str:
    """The table as a LaTeX float with the rules of booktabs. Names stay text, whatever signs they hold."""

    def escaped(text: str) -> str:
        text = " ".join(text.split()).translate(str.maketrans(_LATEX))
        return re.sub(r"(?<![^ (])-(?=\d)", "$-$", text)

    header, *body = (
        " & ".join(rf"\textbf{{{escaped(text)}}}" if is_bold else escaped(text) for text, is_bold in line) + r" \\"
        for line in table.lines
    )
    columns = "l" + "c" * (len(table.lines[0]) - 1)
    tabular = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    opening = [r"\begin{table*}", r"\centering\small", rf"\caption{{{escaped(table.caption)}}}"]
    return "\n".join([*opening, *tabular, r"\end{tabular}", r"\end{table*}", ""])
