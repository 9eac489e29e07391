"""Which function of `scipy.special.cython_special` computes each special function on doubles."""

_SAME_NAME = """
    betainc betaincinv betaln erf erfc erfcinv erfcx erfinv gamma gammainc gammaincc gammainccinv
    gammaincinv gammaln hyp2f1 i0e i1e ive jv kve log_ndtr logit ndtri_exp owens_t poch
"""

SCIPY_FUNCTIONS: dict[str, str] = {"digamma": "psi"} | {name: name for name in _SAME_NAME.split()}
