"""torchmil's ABMIL (Ilse, Tomczak and Welling 2018) as a classifier of bags, for `attention.py`."""

import copy

import numpy as np
import torch
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from torchmil.models import ABMIL

EPOCHS, PATIENCE = 100, 20


class NeuralAttention:
    """Adam on one bag at a time. A fifth of the training bags choose the epoch."""

    def __init__(self, hidden=0):
        self.hidden = hidden

    def fit(self, bags, y):
        torch.manual_seed(0)
        self.scaler, width = StandardScaler().fit(np.vstack(bags)), bags[0].shape[1]
        layers = [torch.nn.Linear(width, self.hidden), torch.nn.ReLU()] if self.hidden else []
        self.network = ABMIL(in_shape=(width,), feat_ext=torch.nn.Sequential(*layers))
        optimiser = torch.optim.Adam(self.network.parameters(), lr=1e-3, weight_decay=1e-4)
        pairs = list(zip(torch.tensor(y, dtype=torch.float32)[:, None], self._tensors(bags), strict=True))
        training, validation = train_test_split(pairs, test_size=0.2, stratify=y, random_state=0)
        losses = []
        while len(losses) < EPOCHS and (not losses or len(losses) - np.argmin(losses) <= PATIENCE):
            for k in torch.randperm(len(training)):
                optimiser.zero_grad()
                self._loss(*training[k]).backward()
                optimiser.step()
            with torch.no_grad():
                losses.append(sum(self._loss(*pair).item() for pair in validation))
            if losses[-1] == min(losses):
                best = copy.deepcopy(self.network)
        self.network = best
        return self

    def decision_function(self, bags):
        with torch.no_grad():
            return np.array([self.network(bag).item() for bag in self._tensors(bags)])

    def _tensors(self, bags):
        return [torch.from_numpy(self.scaler.transform(bag))[None] for bag in bags]

    def _loss(self, label, bag):
        return sum(self.network.compute_loss(label, bag)[1].values())
