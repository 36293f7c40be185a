import copy
import inspect
import itertools
import linecache
import math
import random
import sys
import threading
import warnings
from functools import partial
from types import ModuleType

import casadi as ca
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy import array
from numpy.linalg import solve

from safe_rl_gym import Problem
from safe_rl_gym.errors import ProblemError
from safe_rl_gym.tracing.trace import trace

RNG = np.random.default_rng(1)
NAMES = {
    **{"np": np, "ca": ca, "math": math, "scipy": scipy, "copy": copy, "random": random},
    **{"array": array, "solve": solve},
    **{"W": RNG.normal(size=(4, 4)), "V": RNG.normal(size=(3, 4)), "B": RNG.normal(size=(4, 2))},
    "c": RNG.normal(size=4),
}
# x (4), u (2) and p["a"]. The last rows sit on ties and jumps, which the tracer's own points never do.
POINTS = [
    *RNG.uniform(-2, 2, (6, 7)),
    np.array([0.5, -1.5, 0, 2.5, 1, -1, 1]),
    np.array([1, 1, -2, 0, 0, 3, 2.0]),
]

_x, _u = ca.SX.sym("x", 4), ca.SX.sym("u", 2)
NAMES["f"] = ca.Function("f", [_x, _u], [_x * _u[0] + _u[1]])
_files = itertools.count()


def written(code):
    """A function with these statements, one to a line in a file of its own, that returns the last."""
    *statements, result = code.split("; ")
    lines = ["def model(x, u, p):\n", *(f"    {line}\n" for line in statements), f"    return {result}\n"]
    file, names = f"plant_{next(_files)}.py", dict(NAMES)
    linecache.cache[file] = (0, None, lines, file)
    exec(compile("".join(lines), file, "exec"), names)
    return names["model"]


def traced(function, **keywords):
    x, u, a = ca.SX.sym("x", 4), ca.SX.sym("u", 2), ca.SX.sym("a")
    column = trace(function, "the model", x, u, {"known": 3.0, "a": a}, **keywords)
    return ca.Function("traced", [ca.vertcat(x, u, a)], [column])


def assert_means(function, truth):
    graph = traced(function)
    for z in POINTS:
        with np.errstate(all="ignore"):
            try:
                expected = truth(z[:4].copy(), z[4:6].copy(), {"known": 3.0, "a": z[6]})
            except np.linalg.LinAlgError:
                continue
        parts = expected if isinstance(expected, list | tuple) else [expected]
        expected = np.concatenate([np.ravel(part) for part in parts]).astype(float)
        values = graph(z).full().ravel()
        assert values.shape == expected.shape
        defined = np.isfinite(expected)
        np.testing.assert_allclose(values[defined], expected[defined], rtol=1e-9, atol=1e-11)


def table(text):
    return [line for line in text.strip().splitlines() if line]


ORDINARY = table("""
np.sum(W * x, axis=1), np.sum(W * x, axis=0), (V * x).sum(-1), (W * x).sum((0, 1))
x.reshape((2, 2))[0, 1], x.reshape(2, 2).T, x.reshape(2, 2, order="F"), x.reshape(-1, 1) * u
x @ x, c @ x, x @ W, W @ x + B @ u, W.dot(x), x.dot(c), np.dot(x, B), x.T @ W @ x, np.inner(x, c)
x.sum(), len(x), x.shape[0], x.size, x.ndim, np.ndim(x[0]), np.shape(u)[0], np.isscalar(x[0])
x[-1], x[::-1], x[1::2], x[[2, 0, 0]], x[np.array([True, False, True, False])], x[..., None], x[np.int64(1)]
x[:, None] - x[None, :], W + x, W / (3 + x), x - [1, 2, 3, 4], (1, 2) * u, x[0] * c, c * p["a"]
x.mean(), np.mean(W * x, axis=0), np.prod(x), x.std(), np.var(x, ddof=1), np.average(x, weights=[1, 2, 3, 4])
np.cumsum(x), x.cumprod(), np.cumsum(W * x, axis=1), np.diff(x), np.diff(W * x, 2, axis=0), np.ediff1d(x)
x.min(), x.max(), np.max(W * x, axis=1), np.min(W * x, axis=0, keepdims=True), np.ptp(x), x.max(initial=0)
np.outer(x, u), np.cross(x[:3], x[1:]), np.cross([0, 0, 1], x[:3]), np.kron(u, x), np.kron(np.eye(2), u)
np.einsum("ij,j->i", W, x), np.einsum("i,ij,j", x, W, x), np.einsum("i,j->ji", x, u), np.tensordot(W, x, 1)
np.vdot(x, c), np.vecdot(x, c), np.linalg.multi_dot([x, W, B]), np.trace(np.outer(x, c)), np.add.outer(x, u)
np.concatenate([x, u, [1.0]]), np.stack([x, c], axis=1), np.hstack([x[0], u, 2]), np.vstack([u, x[:2]])
np.block([[np.diag(u), np.eye(2)], [x[None, :]]]), np.column_stack([x, c]), np.append(x, u[0])
np.r_[x[0], 1, u], np.c_[x, c], np.maximum(np.r_[x[0], 1], 0), np.insert(x, 1, u[0]), np.delete(x, 1)
np.roll(x, 1), np.flip(x), np.tile(u, 2), np.repeat(u, 2), np.pad(x, 1), np.take(x, [3, 1]), *np.split(x, 2)
np.triu(W * x), np.tril(np.outer(x, x), -1), np.diag(W * x), np.atleast_2d(x).T, np.squeeze(x[None])
np.broadcast_to(u, (3, 2)), np.swapaxes(x.reshape(1, 2, 2), 0, 2), np.atleast_1d(x[0]), *np.meshgrid(x, u)
np.array([[np.cos(x[0]), -np.sin(x[0])], [np.sin(x[0]), np.cos(x[0])]]) @ x[2:]
v = np.array([x[0], 1.0, p["a"]]); np.sin(v), np.maximum(v, 0), np.where(v > 0, v, -1), v.max(), v.clip(0, 1)
M = np.array([[3 + x[0] ** 2, p["a"]], [0, 2]]); np.linalg.solve(M, np.array([u[0], 1])), np.linalg.inv(M)
solve(array([[3, x[0]], [0, 2]]), array([u[0], 1])), array([x[0], 0]) > 0
np.linalg.solve([[3, x[0]], [0, 2]], [u[0], 1]), np.linalg.inv(np.diag([p["a"], 2])), np.linalg.solve(W, x)
np.max([x[0], u[0], 0]), np.sin([x[0], 1]), np.linalg.norm([x[0], 2]), np.maximum.reduce([x[0], u[0]])
np.sum([x[0], u[0]]), np.dot([x[0], 1], u), np.clip([x[0], 2], -1, 1), np.mean([x, c], axis=0), sum(x)
np.stack([x[0], u[1]]) > 0, np.concatenate([[x[0]], [1]]) > 0, np.full(2, p["a"]) > 0, np.eye(2) * p["a"] > 0
np.asarray(x, dtype=float), np.array(x, float), x.astype(np.float64), np.array([u[0], 1], dtype=float)
d = np.zeros_like(x); d[0] = x[1]; d[1:3] = u; d[-1] += p["a"]; d, np.cos(d)
d = np.zeros_like(x, dtype=float); d[[0, 2]] = u; d[1] = 1; d / 2, np.ones_like(u), np.full_like(u, 2.5)
np.zeros_like(x[0]) + 1, np.ones_like(p["a"]) * x, np.zeros_like(x, shape=(2, 2)) + u, np.full_like(x, u[0])
m = np.zeros_like(x, dtype=bool); m |= x > 0; m &= x < 1; m, np.allclose(x, 0)
np.average(c, weights=1 + x**2), np.average(V * x, axis=0, weights=[1, 2, 3]), np.average(x)
d = np.empty_like(x); d[:] = 2; d[:2] = [x[1], 0]; d
d = np.zeros((2, 2), dtype=x.dtype); d[0] = u; d[:, 1] = x[:2]; np.abs(d) > 1
d = x.copy(); d += c; d *= u[0]; d[1:] -= x[:-1]; d /= 2; d **= 2; d, x
view = x[:2]; view += 1; np.asarray(x, float)[3] = 0; np.array(x)[2] = 0; x
d = copy.deepcopy(x); d[0] = 0; s = x[1]; s += 1; d, x, s
total = np.zeros(4); total += x; total -= B @ u; total
d = np.zeros_like(x); np.add.at(d, [0, 0, 2], x[:3]); np.multiply(d, 2, out=d); d
M = np.outer(x, x); np.fill_diagonal(M, u[0]); M
np.where(x > 0, x, 2 * x), np.where((x[0] > 0) & (u[0] <= 1), 1, x[1]), np.where(~(x < 0) | (c > 0), c, 0)
(x > 0) ^ (x > 1), (x > 0) * x, (x > 0) + (x > 1), 1.0 * (x > 0) + (x > 1), np.sum(x > 0), x == 1, x != 0
(x > 0).astype(float) + (x > 1), np.mean(x > 0), np.any(x > 1), (x > -1).all(), np.count_nonzero(x), x.any()
np.logical_and(x > 0, c), np.logical_or(x, 0), np.logical_not(x), np.isclose(x, 1), np.sum(x, where=x > 0)
np.where(x > 0, np.sqrt(x), 0), np.where(x != 0, 1 / x, 7), np.divide(1, x, out=np.ones_like(x), where=x != 0)
np.isnan(np.sqrt(x)), np.isfinite(1 / x), np.nan_to_num(np.log(x), neginf=-9), np.signbit(x)
np.clip(x, -1, 1), np.clip(x, None, u[0]), x.clip(min=0), np.clip(0.3, u[0], 5), x[0].clip(0, 1), np.clip(x, -c, c)
np.maximum(x, u[0]), np.minimum(0, x), np.fmax(x, c), abs(x), np.abs(x[0]), np.sign(x), np.copysign(2, x)
np.heaviside(x, 0.3), np.hypot(x, u[0]), np.arctan2(x, u[1]), np.arctan2(1, p["a"]), np.sinc(x), np.cbrt(x)
x**2, x**3, x**-1, 2**x, np.abs(x) ** 1.5, np.power(x, [1, 2, 3, 0]), np.power(p["known"], x), np.square(x)
x % 1.5, x % -1.5, np.mod(x, u[1]), np.fmod(x, 1.5), 5 % p["a"], x // 0.1, x[0] // -0.7, *divmod(x, 0.4)
np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), np.round(x), x.round(1), np.round(10 * x, -1), x.astype(int)
round(x[0]), round(x[1], 1), math.floor(x[0]), (x[0] + np.pi) % (2 * np.pi) - np.pi
np.exp(x), np.expm1(x), np.exp2(x), np.log(x), np.log2(x), np.log10(x), np.log1p(x), np.logaddexp(x, 900 * c)
np.tan(x), np.tanh(x), np.arcsin(x), np.arccos(x), np.arcsinh(x), np.deg2rad(x), np.degrees(x), np.real(x)
scipy.special.expit(x), scipy.special.erf(x[0]), np.reciprocal(x), -x, +x, np.conj(x)
np.linalg.norm(x), [np.linalg.norm(x, k) for k in (0, 1, 2, 3, np.inf, -np.inf)], np.linalg.norm(W * x, axis=1)
[np.linalg.norm(V * x, k) for k in (None, "fro", 1, -1, np.inf)], np.linalg.norm(V * x, axis=0, keepdims=True)
M = W + np.diag(x); np.linalg.det(M), np.linalg.inv(M), np.linalg.solve(M, B), np.linalg.matrix_power(M, 2)
M = np.array([[0, 3 + x[0]], [1, x[1]]]); np.linalg.solve(M, u), np.linalg.det(np.stack([M, 2 * M]))
z = np.r_[x, u]; np.linalg.solve(np.logspace(-9, 9, 6)[:, None] * (np.eye(6) + np.outer(z, z)), np.logspace(-9, 9, 6))
np.linalg.cholesky(np.eye(4) + np.outer(x, x))
np.polyval([1, -2, 3], x), np.polyval(x, 2.0), np.polyval([p["a"], 1], x[0]), np.polynomial.Polynomial(c)(x[0])
np.interp(x, [-1, 0, 1.5], [2, -1, 4]), np.interp(x[0], [0, 1], [p["a"], 1], left=7, right=8)
np.interp(x, [0, 1, 1, 2], [0, 1, 3, 5]), np.interp(x, [0.2, 0.9], [1, 3], period=1.5), np.interp(0.3, [0, 1], u)
np.select([x < -1, x < 1], [x, x**2], 5), np.select([x[0] > 0], [u[0]])
np.piecewise(x, [x < 0, x < -1], [lambda v: -v, 4, np.sin])
np.sort(x), np.sort(V * x, axis=0), np.median(x), np.median(V * x, axis=0)
np.convolve(x, [1, 2]), np.trapezoid(x, dx=0.1), np.gradient(x, 0.5), np.linspace(x[0], 1, 3)
a, b, *rest = x; [a * b, *rest, *(v**2 for v in u), x.tolist()[0], x[0].item(), u[:1].item()]
np.apply_along_axis(np.sum, 1, W * x), np.vectorize(lambda v: 2 * v)(x), np.float32(0.5) * x[0]
p["known"] * x, p.get("missing", 2) * p["a"], 1 if p["known"] > 0 else 2, math.sqrt(p["known"])
np.array([ca.sin(x[0]), 1]) * u, np.maximum(ca.cos(x[0]), x), ca.sin(x[0]) * W * x, np.round(ca.sin(x[0]))
""")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("code", ORDINARY)
def test_an_expression_means_what_numpy_means(code):
    assert_means(written(code), written(code))


CASADI = [
    ("ca.vertcat(ca.sin(x[0]), u, 1)", "np.r_[np.sin(x[0]), u, 1]"),
    ("ca.if_else(x[0] > 0, x, -x)", "np.where(x[0] > 0, x, -x)"),
    ("[ca.if_else(ca.logic_and(x[0] > 0, u[0] < 1), 1, p['a'])]", "1 if x[0] > 0 and u[0] < 1 else p['a']"),
    ("ca.mtimes(W, x) + B @ u", "W @ x + B @ u"),
    ("x * ca.cos(x) - x[0]", "x * np.cos(x) - x[0]"),
    ("ca.DM(W) @ x + ca.DM(c) * x, x[0] * ca.DM(c)", "W @ x + c * x, x[0] * c"),
    ("ca.sumsqr(x), ca.dot(x, c), ca.norm_2(x[:2]), ca.sum1(x)", "x @ x, x @ c, np.hypot(*x[:2]), x.sum()"),
    ("f(x, u) - x", "x * u[0] + u[1] - x"),
    ("ca.mtimes([x.T, W, x]), x.T @ ca.DM(W) @ x, ca.mtimes(x.T @ W, x)", "[x @ W @ x] * 3"),
    ("np.tanh(ca.mtimes(W, x)) - x", "np.tanh(W @ x) - x"),
    ("np.concatenate([u, ca.mtimes(W, x)])", "u, W @ x"),
    ("d = ca.SX.zeros(x.numel()); d[0] = x[1]; d[2:] = u; d", "x[1], 0, u"),
    ("d = np.zeros_like(x); d[0] = ca.sin(x[1]); d[2:] = ca.cos(u); d", "np.sin(x[1]), 0, np.cos(u)"),
    ("ca.solve(ca.blockcat([[3, x[0]], [0, 2]]), u)", "np.linalg.solve([[3, x[0]], [0, 2]], u)"),
    ("ca.mtimes(np.array([[x[0], 1], [2, x[1]]]), u)", "np.array([[x[0], 1], [2, x[1]]]) @ u"),
    ("ca.gradient(ca.sumsqr(x), x)", "2 * x"),
    ("np.array([ca.if_else(x[0] > 0, 1, 2), x[1]])", "1 if x[0] > 0 else 2, x[1]"),
    ("1.0 * ((x[0] > 0) - (x[0] < 0))", "np.sign(x[0])"),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("code", "meaning"), CASADI)
def test_casadi_takes_the_vectors_and_their_entries(code, meaning):
    assert_means(written(code), written(meaning))


# The code, the index of the statement at fault, and a part of the remedy.
REFUSED = [
    ("y = 1 if x[0] > 0 else 2; y", 0, "np.where"),
    ("y = x[0]; z = max(y, 0); z", 1, "np.maximum"),
    ("y = 0 < x[0] < 1; y", 0, "& | ~"),
    ("y = x[0] > 0 and u[0] > 0; y", 0, "& | ~"),
    ("y = 1 if ca.sumsqr(x) > 1 else 2; y", 0, "if_else"),
    ("y = ~x[0]; y", 0, "brackets"),
    ("y = math.sin(x[0]); y", 0, "np.sin"),
    ("y = float(p['a']); y", 0, "np.sin"),
    ("y = 1; z = math.exp(ca.sumsqr(x)); z + y", 1, "np.sin"),
    ("d = np.zeros(4); d[0] = x[1]; d", 1, "zeros_like"),
    ("d = np.zeros(4); d[:2] = u; d", 1, "zeros_like"),
    ("d = np.zeros(4); d[:2] += u; d", 1, "zeros_like"),
    ("d = np.zeros(4); d[0] = ca.sumsqr(x); d", 1, "zeros_like"),
    ("d = np.zeros(4); np.sin(x, out=d); d", 1, "zeros_like"),
    ("y = x[x > 0]; y", 0, "np.where"),
    ("y = c[x > 0]; y", 0, "np.where"),
    ("x[x < 0] = 0; x", 0, "np.where"),
    ("y = c[int(x[0])]; y", 0, "np.interp"),
    ("y = np.argmax(x); y", 0, "index"),
    ("y = np.linalg.eigvals(W * x); y", 0, "no symbolic form"),
    ("y = scipy.special.gamma(x); y", 0, "gamma has no symbolic form"),
    ("y = scipy.linalg.expm(W * x); y", 0, ""),
    ("y = 1j * x[0]; y", 0, "real number"),
    ("y = x[4]; y", 0, "indices"),
    ("y = x + u; y", 0, "shapes"),
    ("y = p['b']; y", 0, "'b', which is not declared"),
    ("d = np.empty_like(x); d[0] = 1; d", 2, "every entry set"),
    ("y = x; None", 1, "Return a list"),
    ("y = x; y * ca.SX.sym('k')", 1, "not its arguments: k"),
    ("y = 2 * x[0]; z = y + 1e-6 * random.random(); [y, z]", 1, "output 1"),
    ("y = x[0]; z = 2 if isinstance(y, float) else 3; w = z * y; [y, y, w]", 1, "output 2"),
    ("y = 1e-12 * x[0]; z = y * (1.0001 if isinstance(y, float) else 1); [1e12 * x[1], z]", 1, "output 1"),
    ("y = x[0]; z = abs(y) if isinstance(y, float) else y; z", 1, "output 0"),
    ("y = np.zeros(4); alias = y; y += x; alias", 2, "output 0"),
    ("y = ca.fmax(float(ca.sumsqr(x)), 0); x[0] + y", 0, "output 0"),
    ("y = ca.mtimes(x.T, x) * random.random(); y", 0, "output 0"),
]


@pytest.mark.parametrize(("code", "statement", "remedy"), REFUSED)
def test_a_refusal_quotes_the_line_and_gives_a_remedy(code, statement, remedy):
    function = written(code)
    with pytest.raises(ProblemError) as refusal:
        traced(function)
    message = str(refusal.value)
    assert f'File "{function.__code__.co_filename}", line {statement + 2}\n' in message
    assert message.endswith(code.split("; ")[statement])
    assert remedy in message


def assert_refused_at(function, source):
    with pytest.raises(ProblemError) as refusal:
        traced(function)
    lines, first = inspect.getsourcelines(sys.modules[__name__])
    number = next(k for k, line in enumerate(lines, first + 1) if line.strip() == source)
    assert str(refusal.value).endswith(f'File "{__file__}", line {number}\n    {source}')


def test_the_line_is_in_the_helper_that_failed():
    def friction(speed):
        return math.tanh(speed)

    assert_refused_at(lambda x, u, p: [friction(x[1])], "return math.tanh(speed)")


def test_a_branch_on_types_is_blamed():
    def model(x, u, p):
        if isinstance(x[0], float):
            return [x[0]]
        return [2 * x[0]]

    assert_refused_at(model, "if isinstance(x[0], float):")


def test_what_is_kept_between_calls_is_refused():
    calls, kept = itertools.count(), {"last": 0.0}

    def counting(x, u, p):
        time = 0.01 * next(calls)
        return [x[0] + time]

    def filtering(x, u, p):
        kept["last"] = smooth = 0.5 * kept["last"] + x[0]
        return [smooth]

    assert_refused_at(counting, "time = 0.01 * next(calls)")
    assert_refused_at(filtering, 'kept["last"] = smooth = 0.5 * kept["last"] + x[0]')


HARMLESS = table("""
np.sin(x) ** 2 + np.cos(x) ** 2 - 1, np.sum(x) - x[3] - x[2] - x[1] - x[0], W @ np.linalg.solve(W, x) - x
(x + 273.15) - 273.15, (x * 0.1 + 1e3) * 10 - 1e4, (u + 1e9) - 1e9
np.array([x[0] * 1.1, 0.1, 300 + 1e-3 * x[1]], dtype=np.float32), x.astype(np.float32) @ W.astype(np.float32)
np.sign(np.sin(1e3 * x)), np.floor(1e6 * x), np.mod(1e3 * x, 1e-3), np.floor((x * 0.1 * 10) / x)
np.log(x), np.sqrt(-1 - x**2), np.exp(1e3 * x), 1 / np.floor(x)
np.linalg.solve(np.outer(x, x) + 1e-9 * np.eye(4), c)
""")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9, np.inf])
@pytest.mark.parametrize("code", HARMLESS)
def test_rounding_jumps_and_undefined_points_are_no_difference(code, scale):
    traced(written(code), limits=[(-scale, scale)])


def test_the_check_stays_inside_the_declaration_and_takes_both_signs():
    seen = []

    def cart(x, u, p):
        if isinstance(x[0], float):
            seen.append([*x, *u, p["mass"]])
        return [x[1], u[0] / p["mass"]]

    Problem.from_ode(
        cart,
        0.05,
        {"mass": (0.8, 1.2)},
        state_limits=([-1, -np.inf], [2, np.inf]),
        action_limits=([-3], [3]),
        operating_range=([-0.5, -4], [5, np.inf]),
        goal=[0.5, None],
    )
    low, high = np.min(seen, axis=0), np.max(seen, axis=0)
    assert (low >= [-0.5, -4, -3, 0.8]).all()
    assert (high <= [2, np.inf, 3, 1.2]).all()
    assert (low[:3] < 0).all()
    assert (high > 0).all()


def test_a_choice_stays_a_comparison_and_an_if_else():
    graph = traced(lambda x, u, p: np.where(x[0] > 0.5, x[1], x[2]))
    operations = {graph.instruction_id(k) for k in range(graph.n_instructions())}
    assert {ca.OP_LT, ca.OP_IF_ELSE_ZERO} <= operations
    assert ca.OP_MUL not in operations
    assert float(graph([1, 2, np.nan, 0, 0, 0, 0])) == 2


@pytest.mark.parametrize("code", ["array([np.sin(x[0])])", "math.sin(x[0])", "x * random.random()"])
def test_nothing_is_left_behind(code):
    def state():
        return ca.GlobalOptions.getNumpyMode(), np.geterr(), list(warnings.filters), sys.gettrace()

    function, before = written(code), state()
    try:
        traced(partial(function))
    except ProblemError:
        assert "array" not in code
    assert state() == before
    assert type(np) is type(np.linalg) is type(ca) is ModuleType
    assert function.__globals__["array"] is np.array


def test_other_threads_get_numpy_itself():
    seen = []

    def model(x, u, p):
        thread = threading.Thread(target=lambda: seen.append(np.array))
        thread.start()
        thread.join()
        return x

    traced(model)
    assert set(seen) == {np.array}
