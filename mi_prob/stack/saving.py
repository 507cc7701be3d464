"""A fitted stack as plain values. The keys are part of the saved format, and stay when a field is renamed."""

from typing import Any

from mi_prob.stack.combiner import Combiner
from mi_prob.stack.descriptor_members import Described, Member
from mi_prob.stack.estimator_members import ZooMember
from mi_prob.stack.fitted import Stack
from mi_prob.stack.regressions import KernelRidge, Linear
from mi_prob.stack.views import Viewer

Saved = dict[str, Any]


def export_stack(stack: Stack) -> Saved:
    return {
        "assumptions": stack.assumptions,
        "described": stack.described and _export_described(stack.described),
        "zoo": {name: _export_estimator(member) for name, member in stack.zoo.items()},
        "combiner": _export_combiner(stack.combiner),
        "covariates": stack.covariates,
        "target": stack.target,
        "references": stack.references,
        "held_out": stack.held_out,
        "weights": stack.weights,
    }


def restore_stack(saved: Saved) -> Stack:
    return Stack(
        assumptions=saved["assumptions"],
        described=saved["described"] and _restore_described(saved["described"]),
        zoo={name: _restore_estimator(member) for name, member in saved["zoo"].items()},
        combiner=_restore_combiner(saved["combiner"]),
        covariates=saved["covariates"],
        target=saved["target"],
        references=saved["references"],
        held_out=saved["held_out"],
        weights=saved["weights"],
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


def _export_estimator(member: ZooMember) -> Saved:
    return {
        "models": member.models,
        "against_rest": member.against_rest,
    }


def _restore_estimator(saved: Saved) -> ZooMember:
    return ZooMember(
        models=saved["models"],
        against_rest=saved["against_rest"],
    )


def _export_described(described: Described) -> Saved:
    return {
        "viewer": _export_viewer(described.viewer),
        "members": {name: _export_member(member) for name, member in described.members.items()},
    }


def _restore_described(saved: Saved) -> Described:
    return Described(
        viewer=_restore_viewer(saved["viewer"]),
        members={name: _restore_member(member) for name, member in saved["members"].items()},
    )


def _export_viewer(viewer: Viewer) -> Saved:
    return {
        "columns": viewer.columns,
        "scaling": viewer.scaling,
        "squashed": viewer.squashed,
        "common": viewer.common,
        "squashed_prototypes": viewer.squashed_prototypes,
        "common_prototypes": viewer.common_prototypes,
        "middle": viewer.middle,
        "usual_distance": viewer.usual_distance,
        "clusterings": viewer.clusterings,
    }


def _restore_viewer(saved: Saved) -> Viewer:
    return Viewer(
        columns=saved["columns"],
        scaling=saved["scaling"],
        squashed=saved["squashed"],
        common=saved["common"],
        squashed_prototypes=saved["squashed_prototypes"],
        common_prototypes=saved["common_prototypes"],
        middle=saved["middle"],
        usual_distance=saved["usual_distance"],
        clusterings=saved["clusterings"],
    )


def _export_member(member: Member) -> Saved:
    return {
        "factors": member.factors,
        "predictor": _export_predictor(member.predictor),
        "references": member.references,
    }


def _restore_member(saved: Saved) -> Member:
    return Member(
        factors=saved["factors"],
        predictor=_restore_predictor(saved["predictor"]),
        references=saved["references"],
    )


def _export_predictor(predictor: Linear | KernelRidge) -> Saved:
    linear = {"coef": predictor.coef, "intercept": predictor.intercept}
    if isinstance(predictor, Linear):
        return linear
    return {"landmarks": predictor.landmarks, "power": predictor.power, "unit": predictor.unit} | linear


def _restore_predictor(saved: Saved) -> Linear | KernelRidge:
    if "landmarks" not in saved:
        return Linear(saved["coef"], saved["intercept"])
    return KernelRidge(saved["landmarks"], saved["power"], saved["unit"], saved["coef"], saved["intercept"])
