"""`try`, `raise` and `with`."""

import contextlib
import math
import signal
import traceback

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import ROUNDING, check, check_both, refusal

import malt


class Diverged(ArithmeticError):
    def __init__(self, step, value):
        super().__init__(f"diverged at step {step}")
        self.step, self.value = step, value


def quotient(a, b):
    try:
        return a / b
    except ZeroDivisionError:
        return None


def test_a_check_of_malts_is_caught():
    check(quotient, (1.0, 4.0), (1.0, 0.0), (1, 0), (3, 2))


def clauses(x, i, d):
    log = []
    try:
        log.append(1)
        value = x[i]
        log.append(2)
        value = int(value) // d
    except IndexError:
        log.append(3)
        value = -1
    except (ZeroDivisionError, KeyError):
        log.append(4)
    else:
        log.append(5)
    finally:
        log.append(6)
    return value, log


def test_each_clause_sees_the_state_at_the_error():
    x = np.array([7.0, np.nan])
    check_both(clauses, (x, 0, 2), (x, 5, 2), (x, 0, 0), (x, 1, 1), raises=ValueError)


def skips_bad_items(x):
    total, skipped = 0.0, 0
    for v in x:
        try:
            if v > 100:
                break
            if v == 1:
                continue
            total += math.log(v)
        except ValueError:
            skipped += 1
        finally:
            x[0] += 1
    return total, skipped


def test_jumps_pass_through_finally():
    check_both(skips_bad_items, (np.array([2.0, -1, 1, 3, 200, 5]),), (np.ones(0),), rtol=1e-14)


def first_overflow(x):
    done = 0
    try:
        for i in range(len(x)):
            for j in range(3):
                x[i] *= 10
                if x[i] > 1e4:
                    raise Diverged(i, x[i])
                done += 1
    except Diverged as error:
        return done, error.step, error.value, str(error)
    return done


def test_own_exception_leaves_nested_loops():
    check_both(first_overflow, (np.array([1.0, 2.0, 30.0, 1.0]),), (np.ones(2),))


def wrapped(x, i):
    try:
        return x[i]
    except IndexError as error:
        raise Diverged(i, 0.5) from error


def chain_of(x, i):
    try:
        return wrapped(x, i)
    except Diverged as error:
        return isinstance(error.__cause__, IndexError), type(error.__context__)


def test_cause_and_attributes_reach_the_caller():
    check(chain_of, (np.ones(2), 1), (np.ones(2), 9))
    with pytest.raises(Diverged, match="diverged at step 9") as caught:
        malt.compile(wrapped)(np.ones(2), 9)
    error = caught.value
    assert (error.step, error.value, error.__suppress_context__) == (9, 0.5, True)
    assert str(error.__cause__) == "index 9 is out of bounds for axis 0 with size 2"


def raises_again(x, i, counts):
    try:
        return x[i]
    except IndexError:
        counts[0] += 1
        raise
    finally:
        counts[1] += 1


def test_bare_raise():
    calls = [(np.ones(2), i, np.zeros(2, int)) for i in (0, 4)]
    check(raises_again, *calls, raises=IndexError)
    with pytest.raises(IndexError) as caught:
        malt.compile(raises_again)(*calls[1])
    assert traceback.extract_tb(caught.value.__traceback__)[-1].line == "return x[i]"


def finally_wins(n):
    for i in range(3):
        try:
            if i == n:
                raise KeyError(i)
            if n > 5:
                return "try"
        finally:
            if n in (1, 7):
                return "finally"  # noqa: B012
            if n == 8:
                continue  # noqa: B012
    return "end"


def cancelled_return(n):
    try:
        try:
            return 1
        finally:
            10 // n
    except ZeroDivisionError:
        pass
    return 2


def test_finally_replaces_what_is_pending():
    check(finally_wins, *((n,) for n in range(9)), raises=KeyError)
    check(cancelled_return, (0,), (1,))


def texts(a, b, table):
    found = []
    for attempt in lambda: a / b, lambda: a // b, lambda: math.sqrt(b - 1), lambda: table[b]:
        try:
            attempt()
        except (ArithmeticError, ValueError, LookupError) as error:
            found.append(f"{type(error).__name__}: {error}")
    return found


def test_texts_are_pythons():
    check(texts, (1, 0, {1: 2}), (1.0, 0.0, {1: 2}))


def malts_own_text(a, b):
    try:
        return a @ b
    except ValueError as error:
        return str(error)


def test_other_texts_are_refused():
    assert "text of this exception" in str(refusal(malts_own_text, np.ones(2), np.ones(3)))


def name_is_gone(n):
    error = 1
    try:
        1 // n
    except ZeroDivisionError as error:  # noqa: F841
        pass
    return error


def test_the_name_is_unbound_afterwards():
    check(name_is_gone, (1,), (0,), raises=UnboundLocalError)


def too_wide(n):
    try:
        return n * n * n
    except OverflowError:
        return -1


def test_malts_own_limit_is_not_caught():
    with pytest.raises(OverflowError, match="64 bits"):
        malt.compile(too_wide)(10**7)


def with_jitter(cov, y):
    jitter = 0.0
    while True:
        try:
            factor = np.linalg.cholesky(cov + jitter * np.eye(len(cov)))
            return np.sum(np.linalg.solve(factor, y) ** 2)
        except np.linalg.LinAlgError:
            jitter += 0.5


def test_gradient_through_a_retry():
    cov, y = np.array([[1.0, 1.2], [1.2, 1.0]]), np.array([1.0, 2.0])
    check(with_jitter, (cov, y), rtol=ROUNDING)
    got = malt.compile(malt.grad(with_jitter, argnums=1))(cov, y)
    np.testing.assert_allclose(got, 2 * np.linalg.solve(cov + 0.5 * np.eye(2), y))


def root_or_zero(x):
    try:
        return malt.grad(math.sqrt)(x)
    except ValueError:
        return 0.0


def test_error_leaves_a_gradient():
    assert [malt.compile(root_or_zero)(x) for x in (4.0, -1.0)] == [0.25, 0.0]


def temporaries(x, n):
    failed = 0
    for i in range(n):
        try:
            y = np.sort(x * i)
            y[len(x) + i % 2 - 1]
        except IndexError:
            failed += 1
    return failed


def test_a_caught_error_frees_its_arrays():
    compiled = check(temporaries, (np.ones(1000), 10))
    compiled(np.ones(1000), 10_000)
    assert compiled.stats.allocations < 10


class Scaled:
    def __init__(self, x, factor, swallows):
        self.x, self.factor, self.swallows, self.seen = x, factor, swallows, None

    def __enter__(self):
        self.x *= self.factor
        return self.x

    def __exit__(self, kind, error, trace):
        self.x /= self.factor
        self.seen = kind and kind.__name__
        return self.swallows and kind is IndexError


@contextlib.contextmanager
def shifted(x, by):
    x += by
    try:
        yield x[0]
    except ZeroDivisionError:
        x[1] = -1
    finally:
        x -= by


def managed(x, i, swallows):
    value = 0.0
    with Scaled(x, 2.0, swallows) as y, shifted(x, 1.0) as first:
        value = y[i] + first
        with contextlib.suppress(KeyError):
            value += {0: 1.0}[i]
        value += 1 // (i - 1)
    return value


def test_context_managers():
    calls = [(np.arange(3.0), i, swallows) for i in (0, 1, 2, 7) for swallows in (False, True)]
    check(managed, *calls, raises=IndexError)


def returns_inside(manager, i):
    with manager:
        if i:
            return manager.x[i]
    return -1.0


def test_the_callers_manager():
    calls = [lambda i=i: (Scaled(np.arange(3.0), 2.0, True), i) for i in (0, 1, 9)]
    check(returns_inside, *calls)


def spins(flags):
    try:
        while flags[0] >= 0:
            flags[0] = (flags[0] + 1) % 1000
    finally:
        flags[1] = 1


def spins_in_with(flags):
    with shifted(flags, 1):
        while flags[0] >= 0:
            flags[0] = 1


def stops_on_request(flags):
    try:
        for _ in range(10**18):
            flags[0] = flags[0] * 0.5 + 1
    except KeyboardInterrupt:
        return "stopped"
    except TimeoutError:
        return "timed out"


def depth(n, flags):
    return 0 if n == 0 else depth(n - 1, flags) + depth(n - 1, flags)


def recurses_for_ever(flags):
    try:
        depth(60 + int(flags[0]), flags)
    finally:
        flags[1] = 1


@contextlib.contextmanager
def raising_soon(error):
    def handler(*_):
        raise error

    old = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, old)


def prepared(function, flags):
    compiled = malt.compile(function)
    compiled._prepare((flags,), {})
    return compiled


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
@pytest.mark.parametrize(
    ("function", "last"), [(spins, 1), (spins_in_with, 0), (recurses_for_ever, 1)]
)
def test_cleanup_runs_on_a_signal(function, last, error):
    compiled = prepared(function, flags := np.zeros(2))
    with pytest.raises(error), raising_soon(error):
        compiled(flags)
    assert flags[1] == last


def test_a_signals_exception_is_caught():
    compiled = prepared(stops_on_request, flags := np.zeros(1))
    for error, result in (KeyboardInterrupt, "stopped"), (TimeoutError, "timed out"):
        with raising_soon(error):
            assert compiled(flags) == result
    with pytest.raises(EOFError), raising_soon(EOFError):
        compiled(flags)


def fussy(x):
    if x < 0:
        raise LookupError(x)


def calls_back(x):
    try:
        malt.debug.callback(fussy, x)
    except LookupError:
        return 0.0
    return x


def test_a_callbacks_exception_is_caught():
    assert [malt.compile(calls_back)(x) for x in (2.0, -2.0)] == [2.0, 0.0]


def with_jax(x, d):
    try:
        return jnp.sum(jnp.asarray(x)) * (1 // d)
    except ZeroDivisionError:
        return jnp.zeros(())


def test_jax_inside():
    assert [malt.compile(with_jax)(np.ones(3), d) for d in (1, 0)] == [3, 0]


@pytest.mark.slow
def test_the_order_of_clauses_counts_for_each_call_of_a_function():
    def f(n):
        def descend(k):
            return 1 // k if k == 0 else descend(k - 1)

        with contextlib.suppress(ZeroDivisionError), contextlib.suppress(Exception):
            descend(n)
        try:
            descend(n)
        except ZeroDivisionError:
            return 1
        except Exception:
            return 2

    check(f, (5,))


def test_finally_handles_what_is_pending():
    def f(n, is_bare):
        try:
            try:
                raise KeyError(n)
            except KeyError as first:
                try:
                    first.args[0] // n
                finally:
                    if is_bare:
                        raise
                    raise IndexError
        except IndexError as error:
            return type(error.__context__)

    check(f, (0, True), (1, True), (1, False), raises=(ZeroDivisionError, KeyError))
