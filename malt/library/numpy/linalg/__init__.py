"""Products and `np.linalg`, over BLAS and LAPACK or malt's own loops."""
