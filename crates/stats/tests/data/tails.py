"""Writes tails.csv, the reference for the distribution tests, by 60-digit quadrature in mpmath."""

from collections.abc import Callable
from pathlib import Path

import mpmath as mp

mp.mp.dps = 60


def ln_tail(ln_density: Callable[[mp.mpf], mp.mpf], x: float, width: mp.mpf) -> mp.mpf:
    """Integrates over u = ln x, away from the mode, in steps that follow the density's own scale."""
    start = mp.log(x)
    slope = mp.diff(ln_density, start)
    step = min(width, 1 / (abs(slope) + mp.mpf("1e-30"))) * (1 if slope <= 0 else -1)
    peak = ln_density(start)
    knots = [start + step * k for k in (0, 1, 3, 8, 20, 60, 200)]
    area = abs(mp.quad(lambda u: mp.exp(ln_density(u) - peak), knots, method="gauss-legendre", maxdegree=4))
    return peak + mp.log(area) if slope <= 0 else mp.log1p(-mp.exp(peak) * area)


def fisher(x: float, df1: float, df2: float) -> mp.mpf:
    a, b = mp.mpf(df1) / 2, mp.mpf(df2) / 2
    scale = a * mp.log(a / b) + mp.loggamma(a + b) - mp.loggamma(a) - mp.loggamma(b)
    return ln_tail(lambda u: scale + a * u - (a + b) * mp.log1p(mp.exp(u) * a / b), x, mp.sqrt(1 / a + 1 / b))


def chi_square(x: float, df: float) -> mp.mpf:
    a = mp.mpf(df) / 2
    scale = -mp.loggamma(a) - a * mp.log(2)
    return ln_tail(lambda u: scale + a * u - mp.exp(u) / 2, x, mp.sqrt(1 / a))


def main() -> None:
    rows = [("normal", z, 0.0, 0.0, mp.log(mp.ncdf(-z))) for z in (-6, -1, 0.1, 2, 4.5, 29.9, 30.1, 679, 1e6)]
    for df in (1, 2.5, 30, 99, 100, 5e3, 1e6, 1e9, 1e12):
        for t in (0.01, 1, 1.75, 3.8, 4.5, 27, 54, 700, 1e5):
            rows.append(("student", t, df, 0, fisher(mp.mpf(t) ** 2, 1, df) - mp.log(2)))
    for df in (0.3, 1, 7.5, 255, 1e5, 1e9):
        for x in [df * mp.e ** (z * (2 / (df + 20)) ** 0.5) for z in (-4, -0.3, 0.01, 1, 6)] + [2 * df + 5e5]:
            rows.append(("chi_square", float(x), df, 0, chi_square(float(x), df)))
    for df1, df2 in ((1, 1), (3, 7.5), (255, 40), (255, 1e9), (1400, 2e5), (2, 1e12), (1e9, 3), (1e9, 1e9)):
        for x in [mp.e ** (z * (2 / df1 + 2 / df2) ** 0.5) for z in (-3, -0.2, 0.01, 1, 5, 40)] + [5e5]:
            rows.append(("fisher", float(x), df1, df2, fisher(float(x), df1, df2)))
    text = "".join(f"{law},{x!r},{a!r},{b!r},{float(ln_p)!r}\n" for law, x, a, b, ln_p in rows)
    Path(__file__).with_suffix(".csv").write_text(text)


if __name__ == "__main__":
    main()
