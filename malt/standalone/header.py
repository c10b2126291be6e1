"""Writes the C header of a library, and the description from which `main.c` makes an executable."""

from __future__ import annotations

import textwrap

import numpy as np

from malt.ir.dtypes import part_of, short_name
from malt.options import VERSION
from malt.runtime.embedded import arena
from malt.standalone.interface import Interface, Slot

INTERFACE_VERSION = 1
"""It covers the context, the status codes, and how parameters and results are passed."""
OK, RAISED, NO_MEMORY, BAD_ARGUMENTS = range(4)
MESSAGE_BYTES = 256


def _element(dtype: np.dtype) -> str:
    part = part_of(dtype)
    if part.kind == "f":
        return {2: "uint16_t", 4: "float", 8: "double"}[part.itemsize]
    return "bool" if part.kind == "b" else f"{part.name}_t"


def _array_type(prefix: str, slot: Slot) -> str:
    return f"{prefix}_array_{short_name(slot.dtype)}_{len(slot.shape or ())}d"


def _remark(slot: Slot, role: str) -> str:
    notes = [str(slot)]
    if role:
        notes.append(role)
    if slot.dtype.kind == "c":
        notes.append("real and imaginary parts in turn")
    if slot.dtype == np.float16:
        notes.append("the bits of each half")
    return ", ".join(notes)


def _declarations(
    interface: Interface, prefix: str, workspace: int | None
) -> list[tuple[str, str]]:
    found = [(f"{prefix}_context *context", "may be NULL")]
    if interface.state:
        found.append((f"{prefix}_state *{interface.own_name('state')}", "changed in place"))
    if workspace is not None:
        remark = f"{prefix.upper()}_WORKSPACE_BYTES, aligned to {arena.ALIGNMENT}"
        found.append((f"void *{interface.own_name('workspace')}", remark))
    found += [(f"int64_t {size}", "a size") for size in interface.sizes]
    for slot in interface.parameters:
        kind = _element(slot.dtype)
        if slot.is_by_value:
            declaration = f"{kind} {slot.name}"
        elif slot.is_changed:
            declaration = f"{kind} *{slot.name}"
        else:
            declaration = f"const {kind} *{slot.name}"
        found.append((declaration, _remark(slot, "changed in place" if slot.is_changed else "")))
    for slot in interface.results:
        kind = _array_type(prefix, slot) if slot.is_open else _element(slot.dtype)
        role = f"out: free its data with {prefix}_free" if slot.is_open else "out"
        found.append((f"{kind} *{slot.name}", _remark(slot, role)))
    return found


def _parameter_lines(declared: list[tuple[str, str]]) -> str:
    """One parameter to a line, with the remarks in a column."""
    width = max(len(text) for text, _ in declared) + 1
    lines = []
    for number, (text, remark) in enumerate(declared, 1):
        if number < len(declared):
            text += ","
        lines.append(f"    {text:{width}} /* {remark} */")
    return "\n".join(lines)


def _comment(*paragraphs: str) -> str:
    """The text may be a docstring, so nothing in it may end the comment or join its lines."""
    plain = (
        text.replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?") for text in paragraphs
    )
    printable = (
        "".join(c if c.isprintable() and c != "\\" else " " for c in text) for text in plain
    )
    lines = "\n *\n".join(
        textwrap.fill(text, 100, initial_indent=" * ", subsequent_indent=" * ")
        for text in printable
        if text.strip()
    )
    return f"/{lines[1:]}\n */"


def summary_of(interface: Interface, title: str) -> str:
    fixed = ", ".join(f"{name} = {value}" for name, value in interface.built_in.items())
    return title + (f" Built in: {fixed}." if fixed else "")


def _state(interface: Interface, prefix: str) -> str:
    members = []
    for slot in interface.state:
        sizes = [*(slot.shape or ()), *([2] if slot.dtype.kind == "c" else [])]
        axes = "".join(f"[{size}]" for size in sizes)
        members.append(f"    {_element(slot.dtype)} {slot.name}{axes};\n")
    return f"""\
/* What lasts from one call to the next. Each one of these is an object of its own. */
typedef struct {{
{"".join(members)}}} {prefix}_state;

/* Gives it the values that it had in Python, when this was built. */
void {prefix}_init({prefix}_state *state);

"""


def header(
    interface: Interface, prefix: str, title: str, is_bare: bool, workspace: int | None = None
) -> str:
    """`workspace` is the bytes that the caller gives to each call, if it does."""
    upper = prefix.upper()
    parameters = _parameter_lines(_declarations(interface, prefix, workspace))
    arrays = {_array_type(prefix, slot): slot for slot in interface.results if slot.is_open}
    structures = "".join(
        f"typedef struct {{\n    {_element(slot.dtype)} *data;\n"
        f"    int64_t shape[{len(slot.shape or ())}];\n}} {name};\n\n"
        for name, slot in arrays.items()
    )
    if interface.state:
        structures += _state(interface, prefix)
    if workspace is not None:
        structures += "/* A call needs this much memory, and keeps nothing there. */\n"
        structures += f"#define {upper}_WORKSPACE_BYTES {workspace}\n\n"
    defaults = (
        "there is no heap, and what is printed is dropped"
        if is_bare
        else "memory comes from malloc, and text goes to stdout and stderr"
    )
    hooks = (
        f"Zero this, and set the hooks that you want. Without them, {defaults}. Calls may run at "
        "once on several threads, each with a context of its own."
    )
    contract = (
        f"Gives {upper}_OK, or else an error, and then no result is set. Arrays are in C order, "
        "and stay yours. An array that is written to must not overlap any other."
    )
    freeing = f"""
/* Frees the data of an array that a call gave. The context has the hooks of that call. */
void {prefix}_free({prefix}_context *context, void *data);
"""
    return f"""\
{_comment(summary_of(interface, title), f"Generated by malt {VERSION}.")}
#ifndef {upper}_MALT_H
#define {upper}_MALT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* The version of these conventions. {prefix}_version() gives that of the library. */
#define {upper}_VERSION {INTERFACE_VERSION}
int {prefix}_version(void);

enum {{
    {upper}_OK = {OK},
    {upper}_RAISED = {RAISED}, /* the function raised an exception */
    {upper}_NO_MEMORY = {NO_MEMORY},
    {upper}_BAD_ARGUMENTS = {BAD_ARGUMENTS} /* a negative size, a NULL pointer, or an overlap */
}};

{_comment(hooks)}
typedef struct {{
    void *(*allocate)(void *user, size_t bytes); /* gives NULL on failure */
    void (*release)(void *user, void *memory);   /* for what `allocate` gave */
    void (*print)(void *user, int stream, const char *text, size_t length); /* stream 1 or 2 */
    void *user;
    char message[{MESSAGE_BYTES}]; /* after an error, what it was */
}} {prefix}_context;

{structures}\
{_comment(contract)}
int {prefix}_call(
{parameters}
);
{freeing}
#ifdef __cplusplus
}}
#endif
#endif
"""


def _string(text: str) -> str:
    data = text.encode(errors="replace")
    return (
        '"'
        + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data)
        + '"'
    )


def _size_code(size: int | str | None, names: list[str]) -> int:
    """As `main.c` reads it: a fixed size is itself, and named sizes count down from -1."""
    if size is None:
        return -1
    if isinstance(size, str):
        return -1 - names.index(size)
    return size


def _slot_table(name: str, slots: list[Slot], sizes: list[str]) -> str:
    rows = []
    for slot in slots:
        shape = [_size_code(size, sizes) for size in slot.shape or ()]
        listed = f"(const int64_t[]){{{', '.join(map(str, [*shape, 0]))}}}"
        dtype = f"{{'{slot.dtype.kind}', {slot.dtype.itemsize}}}"
        fields = f"{_string(slot.name)}, {_string(str(slot))}, {dtype}, {len(shape)}, {listed}"
        rows.append(f"    {{{fields}, {int(slot.is_changed)}}},\n")
    return f"static const slot {name}[] = {{\n{''.join(rows)}    {{0}}\n}};"


def program(interface: Interface, prefix: str, title: str) -> str:
    """The text of `program.inc`."""
    sizes = interface.sizes
    passed = [f"sizes[{number}]" for number in range(len(sizes))]
    for number, slot in enumerate(interface.parameters):
        data = f"given[{number}].data"
        passed.append(f"*({_element(slot.dtype)} *){data}" if slot.is_by_value else data)
    locals_, after = [], []
    if interface.state:
        passed.insert(0, "&state")
        locals_.append(f"    static {prefix}_state state;\n    {prefix}_init(&state);\n")
    for number, slot in enumerate(interface.results):
        passed.append(f"&{slot.name}" if slot.is_open else f"found[{number}].data")
        if slot.is_open:
            locals_.append(f"    {_array_type(prefix, slot)} {slot.name} = {{0}};\n")
            after.append(f"    found[{number}].data = {slot.name}.data;\n")
            after.append(
                f"    memcpy(found[{number}].shape, {slot.name}.shape, sizeof {slot.name}.shape);\n"
            )
    return f"""\
{header(interface, prefix, title, is_bare=False)}
void malt_show(int kind, int size, const void *data, int rank, const int64_t *shape);

#define CONTEXT {prefix}_context
#define FREE {prefix}_free
enum {{ ARGUMENT_COUNT = {len(interface.parameters)}, RESULT_COUNT = {len(interface.results)} }};
enum {{ SIZE_COUNT = {len(sizes)} }};
static const char summary[] = {_string(summary_of(interface, title))};
static const char *const size_names[] = {{{"".join(f"{_string(size)}, " for size in sizes)}0}};
{_slot_table("arguments", interface.parameters, sizes)}
{_slot_table("results", interface.results, sizes)}

static int invoke(CONTEXT *context, const int64_t *sizes, value *given, value *found) {{
{"".join(locals_)}    int status = {prefix}_call({", ".join(["context", *passed])});
{"".join(after)}    return status;
}}
"""
