"""Algorithm 1 of the paper, one row at a time and in plain Python: slow, and easy to check."""

import math
import statistics


def split_noise(rows, r=1.5):
    """Lines 2-8. Returns the positions of the noise rows and of the kept rows."""
    mean = [statistics.fmean(column) for column in zip(*rows, strict=True)]
    distances = [math.dist(row, mean) for row in rows]
    ordered, m = sorted(distances), len(rows)
    q1, q3 = (
        ordered[min(max(math.floor((m + 1) * share + 0.5), 1), m) - 1] for share in (0.25, 0.75)
    )
    upper_bound = q1 + r * (q3 - q1)
    noise = [i for i in range(m) if distances[i] > upper_bound]
    return noise, [i for i in range(m) if distances[i] <= upper_bound]


def boundary(rows, k=1.0):
    """Lines 11-15. Returns positions."""
    found = set()
    for column in zip(*rows, strict=True):
        mean, deviation = statistics.mean(column), statistics.pstdev(column)
        found |= {i for i, a in enumerate(column) if abs(a - mean) > k * deviation * (1 + 1e-5)}
    return sorted(found) or list(range(len(rows)))


def synthesize(rows, anchors, labels, n_new, random):
    """Lines 16-26, for a given clustering. An anchor with no valid partner takes itself."""
    members = {label: [i for i, own in enumerate(labels) if own == label] for label in set(labels)}
    centres = {
        label: [statistics.fmean(column) for column in zip(*(rows[i] for i in own), strict=True)]
        for label, own in members.items()
    }
    new = []
    for _ in range(n_new):
        i = random.choice(anchors)
        x, c, cluster = rows[i], centres[labels[i]], members[labels[i]]
        y = x
        if any(j != i and math.dist(x, rows[j]) < math.dist(x, c) for j in cluster):
            while True:
                j = random.choice(cluster)
                if j != i and math.dist(x, rows[j]) < math.dist(x, c):
                    y = rows[j]
                    break
        u, v = random.random(), random.random()
        t = [a + u * (b - a) for a, b in zip(x, y, strict=True)]
        new.append([a + v * (b - a) for a, b in zip(t, c, strict=True)])
    return new
