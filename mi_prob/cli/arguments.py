"""The command's flags."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from mi_prob import __version__
from mi_prob.cli.catalogue import DATASETS, MODEL_HELP, SIMULATORS


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mi-prob: error: {message} (see {self.prog} --help)\n")


class _Censored(argparse.Action):
    """Also sets `event`, by which the commands know that the label is a time."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        namespace.censored = namespace.event = values


def parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """--label takes further columns only if nothing else wants them, so that it may come before DATA too."""
    options, left = parser.parse_known_args(argv)
    starts = [place + 2 for place, word in enumerate(argv) if word == "--label"]
    follow_label = any(list(argv[start : start + len(left)]) == left for start in starts)
    if left and (not follow_label or any(word.startswith("--") for word in left)):
        parser.error(f"unrecognized arguments: {' '.join(left)}")
    if left:
        options.label += left
    return options


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mi-prob", description="Probabilistic multiple-instance learning.")
    parser.add_argument("--version", action="version", version=f"mi-prob {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add_command(name: str, purpose: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.add_argument("--quiet", action="store_true", help="do not report progress on standard error")
        return command

    describe = add_command("describe", "count a data set's bags, instances and features")
    _add_data(describe)
    _add_groups(describe, "bags that share this column's value are related")

    compare = add_command("compare", "rank models by cross-validation on the same folds")
    _add_data(compare)
    _add_list(compare, "--models", "NAME", f"{MODEL_HELP} (default: the stack, and every pooling rule that fits)")
    _add_model_settings(compare)
    _add_folds(compare, 10, 10)

    evaluate = add_command("evaluate", "judge one model, with intervals: on a new cohort, or by cross-validation")
    purpose = "a saved model, to judge on DATA; or a name as in compare's --models, such as stack, to cross-validate"
    evaluate.add_argument("model_file", metavar="MODEL", help=purpose)
    _add_data(evaluate)
    _add_model_settings(evaluate)
    _add_sensitivity(evaluate)
    _add_folds(evaluate, 5, 1)
    evaluate.add_argument("--output", metavar="FILE", help="a CSV of the metrics and their intervals")
    evaluate.add_argument(
        "--plot", metavar="FILE", help="ROC, calibration or Kaplan-Meier curves, as .png, .pdf or .svg"
    )
    _add_trusted(evaluate)

    fit = add_command("fit", "fit a model and save it")
    _add_data(fit)
    fit.add_argument("output", metavar="MODEL_FILE", help="such as model.miprob")
    fit.add_argument("--model", metavar="NAME", help=f"{MODEL_HELP} (default: stack, or its like for the labels)")
    purpose = "all but map give a posterior (default: map)"
    fit.add_argument("--inference", choices=("map", "mcmc", "nuts", "laplace", "svi"), default="map", help=purpose)
    _add_model_settings(fit)
    _add_sensitivity(fit)
    _add_groups(fit, "hold out bags that share this column's value together")
    fit.add_argument("--force", action="store_true", help="replace MODEL_FILE if it exists")

    predict = add_command("predict", "write a saved model's predictions as CSV")
    predict.add_argument("model_file", metavar="MODEL_FILE")
    _add_data(predict, json=False)
    predict.add_argument("--output", metavar="FILE", help="for the bags' predictions (default: print them)")
    predict.add_argument("--instances", metavar="FILE", help="for the instances' scores, coordinates and contributions")
    _add_maps(predict)
    purpose = "of three or more classes, the one for contributions and heat maps (default: each bag's predicted one)"
    predict.add_argument("--pos-label", metavar="CLASS", help=purpose)
    predict.add_argument("--prob", type=float, default=0.9, help="of any intervals (default: 0.9)")
    predict.add_argument("--times", nargs="+", type=float, metavar="TIME", help="at which to predict survival")
    _add_trusted(predict)
    predict.add_argument("--force", action="store_true", help="replace files that exist")

    test = add_command("test", "test whether the instances say anything about the label beyond the covariates")
    _add_study(test, "it only says what kind of label this is (default: by the labels and flags)")
    test.add_argument("--permutations", type=int, default=9999, metavar="N", help="(default: 9999)")

    find = add_command("find", "find the instances that mark the positive bags, at a false discovery rate")
    _add_study(find, f"{MODEL_HELP} (default: the stack for the kind of label)")
    find.add_argument("output", metavar="FILE", help="a CSV with each instance's coordinates, score and q-value")
    find.add_argument("--fdr", type=float, default=0.1, help="the false discovery rate (default: 0.1)")
    find.add_argument("--cv", type=int, default=5, metavar="N", help="number of folds (default: 5)")
    find.add_argument("--reference", metavar="CLASS", help="the class whose bags alone are the negative ones")
    _add_maps(find)
    find.add_argument("--force", action="store_true", help="replace files that exist")

    states = add_command("states", "find the kinds of instance, such as cell types, that are more or less common")
    _add_study(states, "it only says what kind of label this is (default: by the labels and flags)")
    states.add_argument("output", metavar="FILE", nargs="?", help="a CSV with a row per state")
    either = states.add_mutually_exclusive_group()
    either.add_argument("--states", metavar="COLUMN", help="each instance's kind; in an h5ad file, a column of obs")
    either.add_argument("--clusters", type=int, metavar="N", help="how many to find instead (default: up to 24)")
    states.add_argument("--reference", metavar="CLASS", help="to compare the others with (default: the first of two)")
    states.add_argument("--fdr", type=float, default=0.1, help="the false discovery rate (default: 0.1)")
    states.add_argument("--instances", metavar="FILE", help="a CSV with each instance's state")
    states.add_argument("--plot", metavar="FILE", help="the fold changes, as .png, .pdf or .svg")
    states.add_argument("--force", action="store_true", help="replace files that exist")

    simulate = add_command("simulate", "write simulated bags to a file")
    simulate.add_argument("simulator", choices=SIMULATORS)
    simulate.add_argument("output", metavar="FILE", help="ending in .arff, .csv, .tsv, .parquet or .h5ad")
    simulate.add_argument("--bags", type=int, default=100, metavar="N", help="how many (default: 100)")
    simulate.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    _add_list(
        simulate, "--set", "NAME=VALUE", "arguments of the simulator, such as coef=[1,2] pooling=noisy_or sizes=5"
    )
    simulate.add_argument("--force", action="store_true", help="replace FILE if it exists")
    simulate.add_argument("--json", action="store_true", help="print the true parameters as JSON")
    return parser


def _add_study(parser: argparse.ArgumentParser, of_model: str) -> None:
    _add_data(parser)
    parser.add_argument("--model", metavar="NAME", help=of_model)
    _add_model_settings(parser)
    _add_groups(parser, "bags that share this column's value are related")


def _add_groups(parser: argparse.ArgumentParser, purpose: str) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--groups", metavar="COLUMN", help=f"{purpose} (default: a repeating case_id, donor or the like)"
    )
    either.add_argument("--no-groups", dest="groups", action="store_const", const=[], help="the bags are independent")


def _add_folds(parser: argparse.ArgumentParser, n_folds: int, repeats: int) -> None:
    parser.add_argument("--cv", type=_number_or("loo", int), help=f"number of folds, or loo (default: {n_folds})")
    parser.add_argument("--repeats", type=int, metavar="N", help=f"of the folds (default: {repeats})")
    _add_list(parser, "--splits", "COLUMN", "given splits instead: each bag's fold, or train, val and test")
    _add_groups(parser, "keep bags that share this column's value in one fold")
    _add_list(parser, "--scoring", "NAME", "further scikit-learn scores, such as f1")
    parser.add_argument("--predictions", metavar="FILE", help="a CSV of the held-out predictions")
    parser.add_argument("--force", action="store_true", help="replace files that exist")


def _add_sensitivity(parser: argparse.ArgumentParser) -> None:
    purpose = "choose the threshold, on held-out training bags, that finds this share of the positive bags"
    parser.add_argument("--sensitivity", type=float, metavar="SHARE", help=purpose)


def _add_trusted(parser: argparse.ArgumentParser) -> None:
    _add_list(parser, "--trusted", "NAME", "further code that a wrapped estimator may use, as the error lists it")


def _add_maps(parser: argparse.ArgumentParser) -> None:
    maps = parser.add_argument_group("maps")
    maps.add_argument("--heatmaps", metavar="FOLDER", help="draw each bag's contributions there, as a PNG")
    maps.add_argument("--thumbnails", metavar="FOLDER", help="pictures to draw on, each named as its slide")
    maps.add_argument("--smooth", type=float, metavar="TILES", help="average the heat maps over so many tiles")
    maps.add_argument("--regions", metavar="FOLDER", help="write each slide's tiles there, as GeoJSON for QuPath")
    maps.add_argument("--top", type=int, metavar="N", help="tiles of each slide (default: the found ones, or else 20)")
    maps.add_argument("--tile-size", type=float, metavar="SIZE", help="of the regions, if the files do not state it")
    maps.add_argument("--scale", type=float, metavar="FACTOR", help="the slide's pixels per unit of the coordinates")


def _add_model_settings(parser: argparse.ArgumentParser) -> None:
    purpose = "the linear models' penalty, or auto (default: 2 for classes, but auto with attention; otherwise auto)"
    parser.add_argument("--ridge", type=_number_or("auto", float), help=purpose)
    parser.add_argument("--pos-label", metavar="CLASS", help="the positive class (default: the last in sorted order)")
    purpose = "balanced, or CLASS=WEIGHT for some classes (default: every bag counts once)"
    _add_list(parser, "--class-weight", "WEIGHT", purpose)
    _add_list(parser, "--order", "CLASS", "grades from the lowest to the highest, for the ordinal models")
    purpose = "a column's name, size for the bag's number of instances, or one number"
    parser.add_argument("--exposure", metavar="NAME", help=f"over which a count was taken: {purpose}")
    parser.add_argument("--trials", metavar="NAME", help=f"among which successes were counted: {purpose}")
    _add_list(
        parser,
        "--group-effects",
        "COLUMN",
        "sites or batches, whose levels get partially pooled intercepts; 'age|site' adds slopes",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of all random choices (default: 0)")


def _add_data(parser: argparse.ArgumentParser, json: bool = True) -> None:
    purpose = "an ARFF, CSV, TSV, Parquet, xlsx, mat or h5ad file, a Zarr store, a folder with a file per bag, or "
    purpose += " or ".join(DATASETS)
    parser.add_argument("data", metavar="DATA", help=purpose)
    if json:
        parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    table = parser.add_argument_group("reading a file", "A COLUMN is a name, or a position from 0 (-1 is the last).")
    table.add_argument("--bag", metavar="COLUMN", help="bag ids (default: a column named bag or bag_id)")
    purpose = "bag labels, or several columns of them (default: a column named label or class)"
    table.add_argument("--label", metavar="COLUMN", action="append", help=purpose)
    ending = table.add_mutually_exclusive_group()
    purpose = "1 or Dead for an event, and 0 or Alive for censoring; the label is then a time"
    ending.add_argument("--event", metavar="COLUMN", help=purpose)
    purpose = "the same, but 1 for censoring and 0 for an event"
    ending.add_argument("--censored", metavar="COLUMN", action=_Censored, help=purpose)
    _add_list(table, "--event-value", "VALUE", "the values of --event that mean an event, such as 2 or Relapse")
    table.add_argument("--skip-unlabelled", action="store_true", default=None, help="leave out bags without a label")
    table.add_argument("--instance-labels", action="store_true", help="each instance has a label of its own")
    table.add_argument("--instance-id", metavar="COLUMN", help="instance names")
    _add_list(table, "--covariates", "COLUMN", "columns with one value per bag")
    _add_list(table, "--coordinates", "COLUMN", "where the instances lie; in an h5ad file also a key of obsm")
    table.add_argument("--slide", metavar="COLUMN", help="the slides' names, where a bag has several")
    table.add_argument("--features", metavar="KEY", help="of AnnData: X, raw, a layer or a key of obsm (default: X)")
    purpose = "a table with a row per bag, or a folder with a file per label (default for a folder: its labels.csv)"
    table.add_argument("--labels", metavar="FILE", help=purpose)
    _add_list(table, "--drop", "COLUMN", "columns to leave out")
    _add_list(table, "--nominal", "COLUMN", "columns to take as categories")
    table.add_argument("--no-header", action="store_true", help="the first row is data")
    table.add_argument("--skip-rows", type=int, metavar="N", help="lines to pass over at the top")
    table.add_argument("--sep", metavar="CHAR", help="between cells (default: detected)")
    table.add_argument("--decimal", metavar="CHAR", help="the decimal mark (default: detected)")
    table.add_argument("--thousands", metavar="CHAR", help="the mark between thousands (default: detected)")
    table.add_argument("--encoding", help="of a text file (default: UTF-8)")
    table.add_argument("--sheet", help="of a workbook")
    purpose = "where the table of labels differs in header, skip_rows, sep, decimal, thousands, encoding or sheet"
    _add_list(table, "--labels-options", "NAME=VALUE", purpose)
    folder = parser.add_argument_group("reading a folder")
    folder.add_argument("--skip-empty", action="store_true", default=None, help="leave out files without instances")
    folder.add_argument(
        "--dataset", metavar="NAME", help="the matrix in each HDF5 file or Zarr store (default: features)"
    )
    folder.add_argument("--in-memory", action="store_true", default=None, help="load the bags even beyond 2 GiB")


def _add_list(parser: Any, flag: str, metavar: str, purpose: str) -> None:
    parser.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=purpose)


def _number_or(word: str, number: type) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            return text if text == word else number(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"expected a number or {word}, not {text!r}") from None

    return parse
