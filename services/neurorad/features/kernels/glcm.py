"""Grey level co-occurrence (IBSI 3.6): symmetric, at distance 1."""

from math import exp, log2, sqrt

import numpy as np

from neurorad.core.jit import Counts, Floats, kernel
from neurorad.features.kernels.statistics import entropy

COUNT = 18


@kernel
def glcm(pairs: Counts, out: Floats) -> None:
    """Write the co-occurrence family of one direction, from `neighbours.scan`; NaN if it has no pair."""
    size = len(pairs)
    by_level, by_difference, by_sum = np.zeros(size), np.zeros(size), np.zeros(2 * size)
    count = 0
    for i in range(1, size):
        for j in range(1, size):
            count += pairs[i, j]
    total = 2.0 * count
    largest = squares = products = 0.0
    if total == 0:
        for slot in range(COUNT):
            out[slot] = np.nan
        return

    joint_entropy = 0.0
    logs = np.zeros(64)  # most cells hold one of a few small counts
    for i in range(1, size):
        for j in range(i, size):
            count = pairs[i, j] + pairs[j, i]
            if count > 0:
                cell, slot = float(count), count if count < len(logs) else 0
                if slot == 0 or logs[slot] == 0:
                    logs[slot] = log2(cell / total)
                both = cell if i == j else 2 * cell  # with its mirror image across the diagonal
                by_level[i] += both / 2
                by_level[j] += both / 2
                by_difference[j - i] += both
                by_sum[i + j] += both
                largest = cell if cell > largest else largest
                squares += both * cell
                products += both * i * j
                joint_entropy -= both * logs[slot]
    joint_entropy /= total

    mean = dissimilarity = 0.0
    for k in range(size):
        mean += k * by_level[k]
        dissimilarity += k * by_difference[k]
    mean /= total
    dissimilarity /= total
    variance = difference_variance = contrast = inverse = homogeneity = shade = prominence = 0.0
    for k in range(size):
        share = by_difference[k] / total
        variance += (k - mean) * (k - mean) * by_level[k] / total
        difference_variance += (k - dissimilarity) * (k - dissimilarity) * share
        contrast += k * k * share
        inverse += share / (1 + k)
        homogeneity += share / (1 + k * k)
    for k in range(2 * size):
        deviation = k - 2 * mean
        cubed = deviation * deviation * deviation * by_sum[k] / total
        shade += cubed
        prominence += cubed * deviation
    level_entropy = entropy(by_level, total)
    information = 2 * level_entropy - joint_entropy

    out[0] = largest / total
    out[1] = mean
    out[2] = variance
    out[3] = joint_entropy
    out[4] = difference_variance
    out[5] = entropy(by_difference, total)
    out[6] = entropy(by_sum, total)
    out[7] = squares / (total * total)
    out[8] = contrast
    out[9] = dissimilarity
    out[10] = inverse
    out[11] = homogeneity
    out[12] = 1 - contrast / (2 * variance)  # equal to the covariance's ratio when the matrix is symmetric
    out[13] = products / total
    out[14] = shade
    out[15] = prominence
    out[16] = -information / level_entropy
    out[17] = sqrt(1 - exp(-2 * information)) if information > 0 else 0.0
