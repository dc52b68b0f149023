"""The one table of features: names, order, definitions and their counterparts elsewhere.

`docs/features.md` explains the symbols. This module imports nothing compiled.
"""

from typing import NamedTuple


class Feature(NamedTuple):
    """One row of the table. A field that does not apply is empty."""

    name: str
    definition: str
    unit: str = ""  # I is the image's own unit of intensity
    ibsi_id: str = ""  # for 2-D shape, that of the 3-D analogue; for a wavelet band, that of the statistic
    pyradiomics: str = ""


FIRST_ORDER = (
    Feature("firstorder_mean", "mean of x", "I", "Q4LE", "firstorder_Mean"),
    Feature("firstorder_variance", "m2", "I²", "ECT3", "firstorder_Variance"),
    Feature("firstorder_skewness", "m3 / m2^1.5; 0 if flat", "", "KE2A", "firstorder_Skewness"),
    Feature("firstorder_kurtosis", "m4 / m2² - 3; 0 if flat", "", "IPH6", "firstorder_Kurtosis"),
    Feature("firstorder_median", "P50", "I", "Y12H", "firstorder_Median"),
    Feature("firstorder_min", "lowest x", "I", "1GSF", "firstorder_Minimum"),
    Feature("firstorder_p10", "P10", "I", "QG58", "firstorder_10Percentile"),
    Feature("firstorder_p90", "P90", "I", "8DWT", "firstorder_90Percentile"),
    Feature("firstorder_max", "highest x", "I", "84IY", "firstorder_Maximum"),
    Feature("firstorder_iqr", "P75 - P25", "I", "SALO", "firstorder_InterquartileRange"),
    Feature("firstorder_range", "highest x - lowest x", "I", "2OJQ", "firstorder_Range"),
    Feature(
        "firstorder_mad", "mean distance of x from the mean", "I", "4FUA", "firstorder_MeanAbsoluteDeviation"
    ),
    Feature(
        "firstorder_rmad", "mad within P10 to P90", "I", "1128", "firstorder_RobustMeanAbsoluteDeviation"
    ),
    Feature("firstorder_medad", "mean distance of x from the median", "I", "N72L"),
    Feature("firstorder_cov", "standard deviation / mean", "", "7TET"),
    Feature("firstorder_qcod", "(P75 - P25) / (P75 + P25)", "", "9S40"),
    Feature("firstorder_energy", "Σ x²", "I²", "N8CA", "firstorder_Energy"),
    Feature("firstorder_rms", "root of the mean of x²", "I", "5ZWQ", "firstorder_RootMeanSquared"),
    Feature("firstorder_entropy", "entropy of the grey levels", "bit", "TLU2", "firstorder_Entropy"),
    Feature("firstorder_uniformity", "Σ (share of each grey level)²", "", "BJ5W", "firstorder_Uniformity"),
)

SHAPE = (
    Feature("shape_area", "area of the pixels", "mm²", "YEKZ", "shape2D_PixelSurface"),
    Feature("shape_perimeter", "L, the outline's length, with holes", "mm", "C0JK", "shape2D_Perimeter"),
    Feature("shape_compactness", "4πA / L², with A the area inside the outline", "", "BQWJ"),
    Feature("shape_eccentricity", "√(1 - λ2 / λ1); 0 for one pixel"),
    Feature("shape_convexity", "length of the outline's convex hull / L", "", "7T7F"),
    Feature("shape_extent", "share of the bounding box that is lesion", "", "PBX1"),
    Feature("shape_solidity", "A / area of the outline's convex hull", "", "R3ER"),
    Feature("shape_major_axis", "4 √λ1", "mm", "TDIC", "shape2D_MajorAxisLength"),
    Feature("shape_minor_axis", "4 √λ2", "mm", "P9VJ", "shape2D_MinorAxisLength"),
    Feature("shape_elongation", "√(λ2 / λ1); 1 is round", "", "Q3CK", "shape2D_Elongation"),
    Feature("shape_max_diameter", "longest span of the outline", "mm", "L0JK", "shape2D_MaximumDiameter"),
    Feature("shape_perimeter_area_ratio", "L / A", "1/mm", "2PR5", "shape2D_PerimeterSurfaceRatio"),
    Feature("shape_n_components", "pieces that share no edge or corner"),
)

SHAPE_3D = (
    Feature("shape_volume", "V, the volume inside the mesh", "mm³", "RNU0", "shape_MeshVolume"),
    Feature("shape_voxel_volume", "volume of the voxels", "mm³", "YEKZ", "shape_VoxelVolume"),
    Feature("shape_surface_area", "S, the mesh's area, with cavities", "mm²", "C0JK", "shape_SurfaceArea"),
    Feature("shape_surface_volume_ratio", "S / V", "1/mm", "2PR5", "shape_SurfaceVolumeRatio"),
    Feature("shape_compactness", "36π V² / S³", "", "BQWJ", "shape_Compactness2"),
    Feature("shape_sphericity", "∛(36π V²) / S", "", "QCFX", "shape_Sphericity"),
    Feature("shape_hull_area_ratio", "S / area of the mesh's convex hull", "", "7T7F"),
    Feature("shape_extent", "V / volume of the mesh's bounding box", "", "PBX1"),
    Feature("shape_solidity", "V / volume of the mesh's convex hull", "", "R3ER"),
    Feature("shape_major_axis", "4 √λ1", "mm", "TDIC", "shape_MajorAxisLength"),
    Feature("shape_minor_axis", "4 √λ2", "mm", "P9VJ", "shape_MinorAxisLength"),
    Feature("shape_least_axis", "4 √λ3", "mm", "7J51", "shape_LeastAxisLength"),
    Feature("shape_elongation", "√(λ2 / λ1); 1 is round", "", "Q3CK", "shape_Elongation"),
    Feature("shape_flatness", "√(λ3 / λ1); 1 is round", "", "N17B", "shape_Flatness"),
    Feature("shape_max_diameter", "longest span of the mesh", "mm", "L0JK", "shape_Maximum3DDiameter"),
    Feature("shape_n_components", "pieces that share no face, edge or corner"),
)

GLCM = (
    Feature("glcm_joint_max", "largest p", "", "GYBY", "glcm_MaximumProbability"),
    Feature("glcm_joint_average", "μ = Σ p i", "", "60VM", "glcm_JointAverage"),
    Feature("glcm_joint_variance", "v = Σ p (i - μ)²", "", "UR99", "glcm_SumSquares"),
    Feature("glcm_joint_entropy", "H2, the entropy of (i, j)", "bit", "TU9B", "glcm_JointEntropy"),
    Feature("glcm_difference_variance", "variance of abs(i - j)", "", "D3YU", "glcm_DifferenceVariance"),
    Feature("glcm_difference_entropy", "entropy of abs(i - j)", "bit", "NTRS", "glcm_DifferenceEntropy"),
    Feature("glcm_sum_entropy", "entropy of i + j", "bit", "P6QZ", "glcm_SumEntropy"),
    Feature("glcm_asm", "Σ p²", "", "8ZQL", "glcm_JointEnergy"),
    Feature("glcm_contrast", "Σ p (i - j)²", "", "ACUI", "glcm_Contrast"),
    Feature("glcm_dissimilarity", "Σ p abs(i - j)", "", "8S9J", "glcm_DifferenceAverage"),
    Feature("glcm_inverse_difference", "Σ p / (1 + abs(i - j))", "", "IB1Z", "glcm_Id"),
    Feature("glcm_homogeneity", "Σ p / (1 + (i - j)²)", "", "WF0Z", "glcm_Idm"),
    Feature("glcm_correlation", "Σ p (i - μ)(j - μ) / v", "", "NI2N", "glcm_Correlation"),
    Feature("glcm_autocorrelation", "Σ p i j", "", "QWB0", "glcm_Autocorrelation"),
    Feature("glcm_cluster_shade", "Σ p (i + j - 2μ)³", "", "7NFM", "glcm_ClusterShade"),
    Feature("glcm_cluster_prominence", "Σ p (i + j - 2μ)⁴", "", "AE86", "glcm_ClusterProminence"),
    Feature("glcm_imc1", "H2 / H1 - 2, with H1 the entropy of i", "", "R8DG", "glcm_Imc1"),
    Feature("glcm_imc2", "√(1 - exp(2 H2 - 4 H1))", "", "JN9H", "glcm_Imc2"),
)

GLRLM = (
    Feature("glrlm_sre", "mean of 1 / j²", "", "22OV", "glrlm_ShortRunEmphasis"),
    Feature("glrlm_lre", "mean of j²", "", "W4KF", "glrlm_LongRunEmphasis"),
    Feature("glrlm_lglre", "mean of 1 / i²", "", "V3SW", "glrlm_LowGrayLevelRunEmphasis"),
    Feature("glrlm_hglre", "mean of i²", "", "G3QZ", "glrlm_HighGrayLevelRunEmphasis"),
    Feature("glrlm_srlgle", "mean of 1 / (i j)²", "", "HTZT", "glrlm_ShortRunLowGrayLevelEmphasis"),
    Feature("glrlm_srhgle", "mean of (i / j)²", "", "GD3A", "glrlm_ShortRunHighGrayLevelEmphasis"),
    Feature("glrlm_lrlgle", "mean of (j / i)²", "", "IVPO", "glrlm_LongRunLowGrayLevelEmphasis"),
    Feature("glrlm_lrhgle", "mean of (i j)²", "", "3KUM", "glrlm_LongRunHighGrayLevelEmphasis"),
    Feature("glrlm_gln", "Σ (runs of each level)² / runs", "", "R5YN", "glrlm_GrayLevelNonUniformity"),
    Feature("glrlm_rln", "Σ (runs of each length)² / runs", "", "W92Y", "glrlm_RunLengthNonUniformity"),
    Feature("glrlm_rp", "runs per pixel", "", "9ZK5", "glrlm_RunPercentage"),
)

GLSZM = (
    Feature("glszm_sae", "mean of 1 / j²", "", "5QRC", "glszm_SmallAreaEmphasis"),
    Feature("glszm_lae", "mean of j²", "", "48P8", "glszm_LargeAreaEmphasis"),
    Feature("glszm_lglze", "mean of 1 / i²", "", "XMSY", "glszm_LowGrayLevelZoneEmphasis"),
    Feature("glszm_hglze", "mean of i²", "", "5GN9", "glszm_HighGrayLevelZoneEmphasis"),
    Feature("glszm_salgle", "mean of 1 / (i j)²", "", "5RAI", "glszm_SmallAreaLowGrayLevelEmphasis"),
    Feature("glszm_sahgle", "mean of (i / j)²", "", "HW1V", "glszm_SmallAreaHighGrayLevelEmphasis"),
    Feature("glszm_lalgle", "mean of (j / i)²", "", "YH51", "glszm_LargeAreaLowGrayLevelEmphasis"),
    Feature("glszm_lahgle", "mean of (i j)²", "", "J17V", "glszm_LargeAreaHighGrayLevelEmphasis"),
    Feature("glszm_gln", "Σ (zones of each level)² / zones", "", "JNSA", "glszm_GrayLevelNonUniformity"),
    Feature("glszm_szn", "Σ (zones of each size)² / zones", "", "4JP3", "glszm_SizeZoneNonUniformity"),
    Feature("glszm_zp", "zones per pixel", "", "P30P", "glszm_ZonePercentage"),
)

NGTDM = (
    Feature("ngtdm_coarseness", "1 / Σ p(i) s(i)", "", "QCDE", "ngtdm_Coarseness"),
    Feature("ngtdm_contrast", "Σ p(i) p(j) (i - j)² · Σ s(i) / (N G (G - 1))", "", "65HE", "ngtdm_Contrast"),
    Feature("ngtdm_busyness", "Σ p(i) s(i) / Σ abs(i p(i) - j p(j))", "", "NQ30", "ngtdm_Busyness"),
    Feature(
        "ngtdm_complexity",
        "Σ abs(i - j) (p(i) s(i) + p(j) s(j)) / (N (p(i) + p(j)))",
        "",
        "HDEZ",
        "ngtdm_Complexity",
    ),
    Feature("ngtdm_strength", "Σ (p(i) + p(j)) (i - j)² / Σ s(i)", "", "1X9X", "ngtdm_Strength"),
)

_BAND_STATISTICS = ("mean", "variance", "skewness", "kurtosis", "median", "mad", "energy", "entropy")

WAVELET = tuple(
    feature._replace(
        name=f"wavelet_{band.lower()}_{statistic}",
        definition=f"{feature.name} of band {band}",
        pyradiomics=f"wavelet-{band}_{feature.pyradiomics}",
    )
    for band in ("LL", "LH", "HL", "HH")
    for statistic in _BAND_STATISTICS
    for feature in FIRST_ORDER
    if feature.name == f"firstorder_{statistic}"
)

LOCATION = (
    Feature("location_n_slices", "slices that hold lesion"),
    Feature("location_slice_fraction", "their number over Z, the slices in the head's top 160 mm"),
    Feature("location_z_mean", "mean of z / (Z - 1) over those slices"),
    Feature("location_z_std", "standard deviation of z / (Z - 1) over them"),
    Feature("location_z_min", "lowest such z"),
    Feature("location_z_max", "highest such z"),
    Feature(
        "location_centroid_x", "mean of their centroids, to the patient's left of the head's centre", "mm"
    ),
    Feature("location_centroid_y", "mean of their centroids, behind the head's centre", "mm"),
    Feature("location_area_total", "lesion area summed over slices", "mm²"),
    Feature("location_area_mean", "mean lesion area of the slices that hold any", "mm²"),
    Feature("location_area_max", "largest lesion area in one slice", "mm²"),
)

TEXTURE = (*GLCM, *GLRLM, *GLSZM, *NGTDM)
RADIOMIC = (*FIRST_ORDER, *SHAPE, *TEXTURE, *WAVELET)
FEATURES = (*RADIOMIC, *LOCATION)  # what a model measures

RADIOMIC_NAMES = tuple(feature.name for feature in RADIOMIC)
LOCATION_NAMES = tuple(feature.name for feature in LOCATION)
FEATURE_NAMES = (*RADIOMIC_NAMES, *LOCATION_NAMES)
