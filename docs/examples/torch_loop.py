"""Train a small network on real batches, each topped up with fresh rare rows."""

import math

import torch
from sklearn.datasets import make_classification
from sklearn.metrics import recall_score
from sklearn.model_selection import train_test_split

from fsdr_gpu import FSDRSMOTE

NEW_ROWS_PER_BATCH = 256

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
table, classes = make_classification(
    20_000, n_informative=15, weights=[0.97], flip_y=0, random_state=0
)
parts = train_test_split(table, classes, stratify=classes, random_state=0)
X, X_test, y, y_test = (torch.asarray(part, dtype=torch.float32, device=device) for part in parts)

network = torch.nn.Sequential(torch.nn.Linear(20, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
optimizer = torch.optim.Adam(network.to(device).parameters(), lr=0.01)
sampler = FSDRSMOTE(random_state=0).fit(X, y)
n_batches = math.ceil(sum(sampler.sampling_strategy_.values()) / NEW_ROWS_PER_BATCH)

for epoch in range(3):
    real = torch.randperm(len(y), device=device).tensor_split(n_batches)
    for rows, (X_new, y_new) in zip(real, sampler.iter_batches(NEW_ROWS_PER_BATCH), strict=True):
        inputs, labels = torch.cat([X[rows], X_new]), torch.cat([y[rows], y_new])
        loss = torch.nn.functional.binary_cross_entropy_with_logits(network(inputs)[:, 0], labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    recall = recall_score(y_test.cpu(), (network(X_test)[:, 0] > 0).cpu())
    print(f"epoch {epoch}: recall of the rare class on real test rows {recall:.2f}")
