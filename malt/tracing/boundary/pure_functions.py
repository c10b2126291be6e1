"""The library functions that may run at compile time, on constants, by module and name.

Each gives equal results for equal arguments, and has no other effect: it reads no file, clock,
setting or random generator. A class stands for its constructor. A name that the installed version
lacks is passed over.
"""

_ARRAY_METHODS = """all any argmax argmin argsort astype clip conj conjugate copy cumprod cumsum
diagonal flatten item max mean min nonzero prod ravel repeat reshape round squeeze std sum
swapaxes take tobytes tolist trace transpose var view"""
_FLOATS = "float16 float32 float64 longdouble".split()
_INTEGERS = "int8 int16 int32 int64 longlong uint8 uint16 uint32 uint64 ulonglong".split()
_SPARSE = [
    f"{form}_{kind}" for form in "bsr coo csc csr dia".split() for kind in ("array", "matrix")
]
_DISTRIBUTION_METHODS = "cdf isf logcdf logsf ppf sf"
_SUMMARIES = "entropy interval mean median moment stats std support var"
_SERIES_METHODS = "__call__ basis convert deriv degree fit fromroots integ roots"


def _methods(cls: str, names: str) -> str:
    return "".join(f" {cls}.{name}" for name in names.split())


def _family(prefix: str) -> str:
    """The functions of one of `np.polynomial`'s modules."""
    names = """2poly add companion der div fit fromroots gauss grid2d int line mul mulx pow pts1
    pts2 roots sub trim val val2d val3d vander vander2d weight"""
    return " ".join([f"poly2{prefix}", *(prefix + name for name in names.split())])


PURE = {
    "builtins": """abs ascii bin bool bytes chr complex divmod float format hex int len max min oct
        ord pow range repr round sorted str sum""",
    "math": """acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees dist
        erf erfc exp exp2 expm1 fabs factorial floor fma fmod frexp fsum gamma gcd hypot isclose
        isfinite isinf isnan isqrt lcm ldexp lgamma log log10 log1p log2 modf nextafter perm pow
        prod radians remainder sin sinh sqrt sumprod tan tanh trunc ulp""",
    "cmath": """acos acosh asin asinh atan atanh cos cosh exp isclose isfinite isinf isnan log log10
        phase polar rect sin sinh sqrt tan tanh""",
    "bisect": "bisect_left bisect_right insort_left insort_right",
    "decimal": "Decimal" + _methods("Decimal", "as_integer_ratio as_tuple from_float"),
    "fractions": "Fraction"
    + _methods("Fraction", "as_integer_ratio from_float is_integer limit_denominator"),
    "re": "compile escape findall finditer fullmatch match search split sub subn",
    "statistics": """NormalDist correlation covariance fmean geometric_mean harmonic_mean
        linear_regression mean median median_grouped median_high median_low mode multimode pstdev
        pvariance quantiles stdev variance"""
    + _methods("NormalDist", "cdf from_samples inv_cdf overlap pdf quantiles zscore"),
    "string": """Formatter Formatter.format Formatter.vformat Template Template.safe_substitute
        Template.substitute capwords""",
    "textwrap": "dedent fill indent shorten wrap",
    "typing": "NewType NewType.__call__ get_args get_origin",
    "numpy": """all allclose amax amin angle any append apply_along_axis apply_over_axes arange
        argmax argmin argpartition argsort argwhere around array array_equal array_equiv array_split
        asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray astype atleast_1d
        atleast_2d atleast_3d average bartlett base_repr binary_repr bincount blackman block
        broadcast broadcast_arrays broadcast_shapes broadcast_to can_cast choose clip column_stack
        common_type compress concatenate convolve copy corrcoef correlate count_nonzero cov cross
        cumprod cumsum cumulative_prod cumulative_sum delete diag diag_indices diag_indices_from
        diagflat diagonal diff digitize dot dsplit dstack dtype ediff1d einsum einsum_path empty
        empty_like expand_dims extract eye finfo fix flatnonzero flip fliplr flipud
        format_float_positional format_float_scientific fromfunction fromiter fromstring full
        full_like geomspace gradient hamming hanning histogram histogram2d histogram_bin_edges
        histogramdd hsplit hstack i0 identity iinfo imag in1d indices inner insert interp
        intersect1d isclose iscomplex iscomplexobj isdtype isfortran isin isneginf isposinf isreal
        isrealobj isscalar issubdtype iterable ix_ kaiser kron lexsort linspace logspace
        mask_indices matrix_transpose max mean median meshgrid min min_scalar_type mintypecode
        moveaxis nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin
        nanpercentile nanprod nanquantile nanstd nansum nanvar ndarray ndim nonzero ones ones_like
        outer packbits pad partition percentile piecewise poly poly1d polyadd polyder polydiv
        polyfit polyint polymul polysub polyval prod promote_types ptp quantile ravel
        ravel_multi_index
        real real_if_close repeat require reshape resize result_type roll rollaxis roots rot90 round
        row_stack searchsorted select setdiff1d setxor1d shape sinc size sort sort_complex split
        squeeze stack std sum swapaxes take take_along_axis tensordot tile trace transpose trapezoid
        trapz tri tril tril_indices tril_indices_from trim_zeros triu triu_indices triu_indices_from
        typename union1d unique unique_all unique_counts unique_inverse unique_values unpackbits
        unravel_index unstack unwrap vander var vdot vectorize vsplit vstack where zeros zeros_like
        busday_count bytes_ errstate"""
    + "".join(_methods(cls, "as_integer_ratio is_integer") for cls in _FLOATS)
    + "".join(_methods(cls, "bit_count is_integer") for cls in _INTEGERS)
    + _methods("poly1d", "__call__ deriv integ")
    + _methods("ufunc", "accumulate outer reduce reduceat")
    + _methods("dtype", "newbyteorder")
    + _methods("generic", _ARRAY_METHODS + " byteswap")
    + _methods("ndarray", _ARRAY_METHODS + " dot"),
    "numpy.fft": """fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft
        irfft2 irfftn rfft rfft2 rfftfreq rfftn""",
    "numpy.lib.scimath": "arccos arcsin arctanh log log10 log2 logn power sqrt",
    "numpy.lib.stride_tricks": "sliding_window_view",
    "numpy.linalg": """cholesky cond cross det diagonal eig eigh eigvals eigvalsh inv lstsq matmul
        matrix_norm matrix_power matrix_rank matrix_transpose multi_dot norm outer pinv qr slogdet
        solve svd svdvals tensordot tensorinv tensorsolve trace vecdot vector_norm""",
    "numpy.polynomial": "Chebyshev Hermite HermiteE Laguerre Legendre Polynomial"
    + _methods("Polynomial", _SERIES_METHODS),
    "numpy.polynomial.chebyshev": _family("cheb") + " chebinterpolate",
    "numpy.polynomial.hermite": _family("herm"),
    "numpy.polynomial.hermite_e": _family("herme"),
    "numpy.polynomial.laguerre": _family("lag"),
    "numpy.polynomial.legendre": _family("leg"),
    "numpy.polynomial.polynomial": _family("poly") + " polyvalfromroots",
    "scipy.constants": "convert_temperature lambda2nu nu2lambda precision unit value",
    "scipy.fft": """dct dctn dst dstn fft fft2 fftfreq fftn fftshift idct idctn idst idstn ifft
        ifft2 ifftn ifftshift irfft irfft2 irfftn next_fast_len prev_fast_len rfft rfft2 rfftfreq
        rfftn""",
    "scipy.integrate": """cumulative_simpson cumulative_trapezoid fixed_quad newton_cotes quad romb
        simpson trapezoid""",
    "scipy.interpolate": """Akima1DInterpolator BSpline BSpline.__call__ CubicHermiteSpline
        CubicSpline PPoly PPoly.__call__ PPoly.derivative PPoly.integrate PchipInterpolator
        RegularGridInterpolator RegularGridInterpolator.__call__ UnivariateSpline
        UnivariateSpline.__call__ griddata interp1d interp1d.__call__ interpn lagrange
        make_interp_spline pchip_interpolate splev splrep"""
    + _methods("BSpline", "antiderivative basis_element derivative integrate")
    + _methods("PPoly", "antiderivative"),
    "scipy.linalg": """block_diag cho_factor cho_solve cholesky circulant companion
        convolution_matrix coshm cosm det dft eig eigh eigh_tridiagonal eigvals eigvalsh
        eigvalsh_tridiagonal expm hadamard hankel helmert hessenberg hilbert inv invhilbert
        invpascal khatri_rao ldl leslie lstsq lu lu_factor lu_solve norm null_space orth pascal
        pinv pinvh polar qr rq schur sinhm sinm solve solve_banded solve_circulant
        solve_continuous_are solve_continuous_lyapunov solve_discrete_are solve_discrete_lyapunov
        solve_sylvester solve_toeplitz solve_triangular solveh_banded sqrtm svd svdvals toeplitz""",
    "scipy.ndimage": """convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d
        generate_binary_structure uniform_filter""",
    "scipy.optimize": """bisect brenth brentq fsolve linear_sum_assignment linprog minimize_scalar
        newton nnls ridder""",
    "scipy.signal": """bessel bilinear butter buttord cheb1ord cheb2ord cheby1 cheby2 chirp
        cont2discrete convolve convolve2d correlate correlate2d ellip ellipord fftconvolve filtfilt
        firls firwin firwin2 freqz gausspulse get_window iirfilter iirnotch iirpeak kaiserord
        lfilter lfilter_zi lfiltic max_len_seq remez savgol_coeffs sawtooth sos2tf sosfilt
        sosfilt_zi square tf2sos tf2ss tf2zpk unit_impulse zpk2sos zpk2tf""",
    "scipy.signal.windows": """barthann bartlett blackman blackmanharris bohman boxcar chebwin
        cosine dpss exponential flattop gaussian general_cosine general_gaussian general_hamming
        hamming hann kaiser lanczos nuttall parzen taylor triang tukey""",
    "scipy.sparse": " ".join([*_SPARSE, "diags diags_array eye eye_array identity kron"])
    + "".join(_methods(cls, "toarray tocoo tocsc tocsr") for cls in _SPARSE),
    "scipy.spatial": "Delaunay distance_matrix",
    "scipy.spatial.distance": "cdist cityblock cosine euclidean pdist squareform",
    "scipy.spatial.transform": _methods(
        "Rotation",
        """apply as_euler as_matrix as_quat as_rotvec from_euler from_matrix from_quat from_rotvec
        identity inv""",
    ),
    "scipy.special": """ai_zeros assoc_laguerre bernoulli chebyt chebyu comb diric ellipk euler
        factorial factorial2 factorialk gegenbauer genlaguerre h1vp h2vp hermite hermitenorm ivp
        jacobi jn_zeros jnp_zeros jnyn_zeros jvp kvp laguerre lambertw legendre legendre_p
        log_softmax logsumexp multigammaln perm polygamma roots_chebyc roots_chebys roots_chebyt
        roots_chebyu roots_gegenbauer roots_genlaguerre roots_hermite roots_hermitenorm roots_jacobi
        roots_laguerre roots_legendre roots_sh_legendre sinc softmax softplus sph_harm_y
        spherical_in spherical_jn spherical_kn spherical_yn stirling2 yn_zeros yvp zeta""",
    "scipy.stats": "entropy gmean hmean iqr kurtosis linregress pearsonr rankdata sem skew zscore"
    + _methods("rv_continuous", f"__call__ freeze logpdf pdf {_DISTRIBUTION_METHODS} {_SUMMARIES}")
    + _methods("rv_discrete", f"logpmf pmf {_DISTRIBUTION_METHODS}"),
    "scipy.stats._continuous_distns": "norm_gen.fit",
    "scipy.stats._distn_infrastructure": _methods(
        "rv_frozen", f"{_DISTRIBUTION_METHODS} {_SUMMARIES}"
    )
    + _methods("rv_continuous_frozen", "logpdf pdf")
    + _methods("rv_discrete_frozen", "logpmf pmf"),
    "scipy.special._orthogonal": "orthopoly1d.__call__",
}
