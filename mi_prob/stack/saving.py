"""A fitted stack as plain values. The keys are part of the saved format, and stay when a field is renamed."""

from typing import Any

from mi_prob.descriptors.instance_features import Clustering, InstanceFeatures, Space
from mi_prob.descriptors.regressions import KernelRidge, Linear, Predictor
from mi_prob.stack.combiner import Combiner
from mi_prob.stack.descriptor_members import DescriptorMember, DescriptorMembers
from mi_prob.stack.estimator_members import EstimatorMember
from mi_prob.stack.fitted import FittedStack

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
    )


def _export_combiner(combiner: Combiner) -> Saved:
    return {
        "centres": combiner.centres,
        "coef": combiner.coef,
        "covariance": combiner.covariance,
        "weights": combiner.weights,
        "gains": combiner.gains,
        "signal": combiner.signal,
    }


def _restore_combiner(saved: Saved) -> Combiner:
    return Combiner(
        centres=saved["centres"],
        coef=saved["coef"],
        covariance=saved["covariance"],
        weights=saved["weights"],
        gains=saved["gains"],
        signal=saved["signal"],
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
    linear = {"coef": predictor.coef, "intercept": predictor.intercept}
    if isinstance(predictor, Linear):
        return linear
    return {"landmarks": predictor.landmarks, "power": predictor.power, "unit": predictor.unit} | linear


def _restore_predictor(saved: Saved) -> Predictor:
    if "landmarks" not in saved:
        return Linear(saved["coef"], saved["intercept"])
    return KernelRidge(saved["landmarks"], saved["power"], saved["unit"], saved["coef"], saved["intercept"])
