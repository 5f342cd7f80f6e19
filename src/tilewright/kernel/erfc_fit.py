"""For GELU where a language has no erfc: it is near t·P(t)·exp(−z²), with t = 1 / (1 + slope·z).

This minimax fit keeps GELU within 7e-9. The error has one sign over most of a layer's values, so the next
product would add a larger one up.
"""

ERFC_SLOPE = 0.395
ERFC_TERMS = (0.233967912, 0.124429556, 0.56457815, -0.510893522, 0.803844328, -0.215926448)  # Of P, from t⁰.
