"""Takes a call from C to a compiled function, in the subset of `words`.

It takes the GIL and goes through the function's usual entry, so that the guards are checked.
"""

from __future__ import annotations

from malt.runtime.native import cpython as py
from malt.runtime.native.layout import WORD
from malt.runtime.native.sharing import new_reference
from malt.runtime.native.words import Word, address_of, native, stack_words


class Plan:
    FUNCTION, CALL, COUNT, PARAMETERS, RESULT, FAILURE, INTERRUPT, SIZE = range(8)
    """`CALL` is the string `__call__`, and `FAILURE` the word that C gets after an exception."""


class Parameter:
    KIND, DTYPE, RANK, SIZES, SIZE = range(5)
    """A size of -1 - n stands for the value of parameter n."""

    NOTHING, FLOAT, SIGNED, UNSIGNED, BOOLEAN, ADDRESS, ARRAY = range(7)


@native("pppp")
def _array_at(parameter: Word, data: Word, given: Word) -> Word:
    rank = parameter[Parameter.RANK]
    sizes = stack_words(rank + 1)
    is_empty = 0
    for axis in range(rank):
        size = parameter[Parameter.SIZES][axis]
        sizes[axis] = size if size >= 0 else given[-1 - size]
        is_empty |= sizes[axis] == 0
    if not data and not is_empty:
        return new_reference(address_of(py.none))
    dtype = new_reference(parameter[Parameter.DTYPE])
    return py.new_array(address_of(py.array_type), dtype, rank, sizes, 0, data, py.WRITEABLE, 0)


@native("pplp")
def _argument_of(parameter: Word, word: Word, given: Word) -> Word:
    kind = parameter[Parameter.KIND]
    if kind == Parameter.FLOAT:
        return py.new_float(word)
    if kind == Parameter.SIGNED:
        return py.new_long(word)
    if kind == Parameter.BOOLEAN:
        return py.new_bool(word)
    if kind == Parameter.ARRAY:
        return _array_at(parameter, word, given)
    if kind == Parameter.ADDRESS and not word:
        return new_reference(address_of(py.none))
    return py.new_unsigned(word)


@native("llp")
def _word_of(kind: Word, result: Word) -> Word:
    if kind == Parameter.FLOAT:
        return py.float_value(result)
    if kind == Parameter.BOOLEAN:
        return py.is_true(result)
    return 0 if kind == Parameter.NOTHING else py.low_bits(result)


@native("ppp")
def _called(plan: Word, given: Word) -> Word:
    arguments = stack_words(plan[Plan.COUNT] + 1)
    made = 0
    while made < plan[Plan.COUNT]:
        parameter = plan[Plan.PARAMETERS] + WORD * Parameter.SIZE * made
        arguments[made] = _argument_of(parameter, given[made], given)
        if not arguments[made]:
            break
        made += 1
    entry = py.get_attribute(plan[Plan.FUNCTION], plan[Plan.CALL])
    result = py.vectorcall(entry, arguments, made, 0) if entry and made == plan[Plan.COUNT] else 0
    py.decref(entry)
    for number in range(made):
        py.decref(arguments[number])
    return result


@native("lpp")
def called_from_c(plan: Word, given: Word) -> Word:
    """Each argument is a word, as is the result. A float is the bits of a double."""
    state = py.ensure_gil()
    result = _called(plan, given)
    word = _word_of(plan[Plan.RESULT], result) if result else 0
    if py.has_error():
        if py.error_is(plan[Plan.INTERRUPT]):  # it comes again, until Python can raise it
            py.clear_error()
            py.interrupt()
        else:
            py.report_error(plan[Plan.FUNCTION])
        word = plan[Plan.FAILURE]
    py.decref(result)
    py.return_gil(state)
    return word
