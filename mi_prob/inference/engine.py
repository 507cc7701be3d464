"""What the estimators use of this package."""

from mi_prob.inference.calls import Varying
from mi_prob.inference.compiling import compiled
from mi_prob.inference.density import Method, Sampling, stack
from mi_prob.inference.labels import LabelTarget, sample_prior
from mi_prob.inference.methods import MAP, resolve_inference
from mi_prob.inference.prediction import Query, predict_folds, predict_unscaled, usual
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.sites import OBSERVATION, Params, Space
from mi_prob.inference.solver.lanes import Curvature, Screening, Solver
from mi_prob.inference.solver.minimise import Status, has_converged
from mi_prob.inference.tracing import site_shapes, site_values
