"""A fitted stack as plain values. The keys are part of the saved format, and stay when a field is renamed."""

from typing import Any

import numpy as np

from mi_prob.descriptors.clusters import Clustering
from mi_prob.descriptors.instance_features import InstanceFeatures, Space
from mi_prob.descriptors.regressions import KernelRidge, Linear, OnRanks, Predictor, Ranks
from mi_prob.stack.combiner import Combiner
from mi_prob.stack.descriptor_members import DescriptorMember, DescriptorMembers
from mi_prob.stack.estimator_members import EstimatorMember
from mi_prob.stack.fitted import FittedLink, FittedStack
from mi_prob.stack.intervals import ScoreErrors
from mi_prob.stack.losses import NO_SITES

Saved = dict[str, Any]


def export_stack(stack: FittedStack) -> Saved:
    return {
        "assumptions": stack.assumptions,
        "described": stack.descriptors and _export_descriptors(stack.descriptors),
        "zoo": {name: _export_estimator(member) for name, member in stack.estimators.items()},
        "combiner": _export_combiner(stack.combiner),
        "covariates": stack.covariate_scaling,
        "target": stack.label_scaling,
        "references": stack.references,
        "held_out": stack.held_out_errors,
        "weights": stack.bag_weights,
        "intervals": stack.intervals and _export_intervals(stack.intervals),
        "link": stack.link and _export_link(stack.link),
        "error_worth": stack.error_worth,
        "instances_from_scores": stack.instances_from_scores,
    }


def restore_stack(saved: Saved) -> FittedStack:
    return FittedStack(
        assumptions=saved["assumptions"],
        descriptors=saved["described"] and _restore_descriptors(saved["described"]),
        estimators={name: _restore_estimator(member) for name, member in saved["zoo"].items()},
        combiner=_restore_combiner(saved["combiner"]),
        covariate_scaling=saved["covariates"],
        label_scaling=saved["target"],
        references=saved["references"],
        held_out_errors=saved["held_out"],
        bag_weights=saved["weights"],
        intervals=_restore_intervals(saved),
        link=_restore_link(saved["link"]) if saved.get("link") else None,
        error_worth=saved.get("error_worth", 1.0),
        instances_from_scores=saved.get("instances_from_scores", True),
    )


def _export_combiner(combiner: Combiner) -> Saved:
    return {
        "centres": combiner.centres,
        "coef": combiner.coef,
        "weights": combiner.weights,
        "gains": combiner.gains,
        "signal": combiner.signal,
        "freedom": combiner.freedom,
        "sites": combiner.sites,
    }


def _restore_combiner(saved: Saved) -> Combiner:
    return Combiner(
        centres=saved["centres"],
        coef=saved["coef"],
        weights=saved["weights"],
        gains=saved["gains"],
        signal=saved["signal"],
        freedom=saved.get("freedom", int(np.count_nonzero(saved["coef"]))),
        sites=saved.get("sites", NO_SITES),
    )


def _export_link(link: FittedLink) -> Saved:
    return {
        "learned": link.learned,
        "sites": link.sites,
        "drawn_coef": link.drawn_coef,
        "drawn_sites": link.drawn_sites,
    }


def _restore_link(saved: Saved) -> FittedLink:
    return FittedLink(
        learned=saved["learned"],
        sites=saved["sites"],
        drawn_coef=saved["drawn_coef"],
        drawn_sites=saved["drawn_sites"],
    )


def _export_intervals(intervals: ScoreErrors) -> Saved:
    return {
        "coef": intervals.coef,
        "covariance": intervals.covariance,
        "member_variance": intervals.member_variance,
        "relative_error": intervals.relative_error,
        "resolution": intervals.resolution,
    }


def _restore_intervals(stack: Saved) -> ScoreErrors | None:
    if "intervals" not in stack:
        # Older files hold only the covariance of the combiner's coefficients.
        return ScoreErrors(stack["combiner"]["coef"], stack["combiner"]["covariance"], 0.0, 0.0, 0.0)
    saved = stack["intervals"]
    return saved and ScoreErrors(
        coef=saved["coef"],
        covariance=saved["covariance"],
        member_variance=saved["member_variance"],
        relative_error=saved["relative_error"],
        resolution=saved["resolution"],
    )


def _export_estimator(member: EstimatorMember) -> Saved:
    return {
        "models": member.models,
        "against_rest": member.against_rest,
    }


def _restore_estimator(saved: Saved) -> EstimatorMember:
    return EstimatorMember(
        models=saved["models"],
        against_rest=saved["against_rest"],
    )


def _export_descriptors(descriptors: DescriptorMembers) -> Saved:
    return {
        "viewer": _export_features(descriptors.features),
        "members": {name: _export_member(member) for name, member in descriptors.members.items()},
    }


def _restore_descriptors(saved: Saved) -> DescriptorMembers:
    return DescriptorMembers(
        features=_restore_features(saved["viewer"]),
        members={name: _restore_member(member) for name, member in saved["members"].items()},
    )


def _export_features(features: InstanceFeatures) -> Saved:
    return {
        "columns": features.columns,
        "scaling": features.scaling,
        "squashed": features.squashed.scaling,
        "common": features.common.scaling,
        "squashed_prototypes": features.squashed.prototypes,
        "common_prototypes": features.common.prototypes,
        "middle": features.median,
        "usual_distance": features.usual_distance,
        "clusterings": {
            "squashed": [(centres, rate) for centres, rate in features.squashed.clusterings],
            "common": [(centres, rate) for centres, rate in features.common.clusterings],
        },
    }


def _restore_features(saved: Saved) -> InstanceFeatures:
    def space(key: str) -> Space:
        clusterings = [Clustering(centres, rate) for centres, rate in saved["clusterings"][key]]
        return Space(saved[key], saved[f"{key}_prototypes"], clusterings)

    return InstanceFeatures(
        columns=saved["columns"],
        scaling=saved["scaling"],
        squashed=space("squashed"),
        common=space("common"),
        median=saved["middle"],
        usual_distance=saved["usual_distance"],
    )


def _export_member(member: DescriptorMember) -> Saved:
    return {
        "factors": member.factors,
        "predictor": _export_predictor(member.predictor),
        "references": member.references,
    }


def _restore_member(saved: Saved) -> DescriptorMember:
    return DescriptorMember(
        factors=saved["factors"],
        predictor=_restore_predictor(saved["predictor"]),
        references=saved["references"],
    )


def _export_predictor(predictor: Predictor) -> Saved:
    if isinstance(predictor, OnRanks):
        ranks = {"quantiles": predictor.ranks.quantiles, "widths": predictor.ranks.widths}
        return ranks | _export_predictor(predictor.process)
    linear = {"coef": predictor.coef, "intercept": predictor.intercept}
    if isinstance(predictor, Linear):
        return linear
    return {"landmarks": predictor.landmarks, "power": predictor.power, "unit": predictor.unit} | linear


def _restore_predictor(saved: Saved) -> Predictor:
    if "landmarks" not in saved:
        return Linear(saved["coef"], saved["intercept"])
    process = KernelRidge(saved["landmarks"], saved["power"], saved["unit"], saved["coef"], saved["intercept"])
    return OnRanks(Ranks(saved["quantiles"], saved["widths"]), process) if "quantiles" in saved else process
