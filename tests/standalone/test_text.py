"""Names, paths and strings stay text when they reach MLIR, LLVM, C or a linker."""

import runpy
import subprocess

import numpy as np
import pytest
from binaries import run
from oracle import check, refusal
from tiers import sweep

import malt
from malt.standalone import targets, toolchain

TEXTS = [
    "%s %n %d {{}} \\ \" ' \0 é \n */ ??/",
    " nuw nsw  inbounds nuw call ptr @malloc( call void @free( call i32 @malt_poll(",
    "\ndeclare ptr @malloc(i64)\ndefine i32 @kernel(ptr %0)\ndefine void @part0(ptr %0)",
    'call afn double @llvm.sin.f64( call double @inline_exp( loc("-":1:1) "quantum.gate" @fmaf(',
]
SOURCE = """
import numpy as np
TEXTS = {texts!r}

def {name}({parameters}):
    {doc!r}
    for text in TEXTS:
        print(text, {first})
    if {first} < 0:
        raise ValueError(TEXTS[0].replace("\\0", ""))
    return np.array({data!r}, np.uint8)[int({first}):], {total}
"""
NAMES = {
    "main": "double context char",
    "printf": "result0 NULL bool",
    "größe": "größe é 变量",
    "kernel": "class_ this new",
    "malt_entry": "errno linux n",
}


def load(path, name):
    parameters, data = NAMES[name].split(), list("".join(TEXTS).encode())
    source = SOURCE.format(
        texts=TEXTS,
        name=name,
        parameters=", ".join(parameters),
        doc="".join(TEXTS),
        first=parameters[0],
        data=data,
        total=" + ".join(parameters),
    )
    path.write_text(source, "utf-8")
    return runpy.run_path(str(path))[name]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / 'a "b" \\ %s $(x) {y} é\n@z').mkdir()
    monkeypatch.chdir(folder)
    return folder


def test_in_this_process(folder, capsys):
    function = load(folder / 'x"){0}.py', "größe")
    check(function, (1.0, 2.0, 3.0), (-1.0, 2.0, 3.0), keep_intermediate=True, raises=ValueError)
    assert capsys.readouterr().out.count("".join(f"{text} 1.0\n" for text in TEXTS)) == 2


@sweep("name", NAMES, quick=["main"])
def test_in_an_executable(name, folder, capsys, c_compiler):
    function = load(folder / 'x"){0}%s.py', name)
    malt.compile(function).lower("f64", "f64", "f64").build(output := "-o @x,y %s")
    done, want = run([folder / output], folder, 1, 2, 3, "--out", "out"), function(1.0, 2.0, 3.0)
    assert done.stdout == capsys.readouterr().out
    np.testing.assert_array_equal(np.load("out/result0.npy"), want[0])
    assert "ValueError: %s %n %d {{}}" in run([folder / output], folder, -1, 2, 3).stderr
    assert "%s %n %d" in run([folder / output], folder, "--help").stdout


@sweep("name", NAMES, quick=["größe"])
def test_in_a_header(name, folder, c_compiler):
    lowered = malt.compile(load(folder / "x.py", name)).lower("f64", "f64", "f64")
    lowered.build("lib -x,y.so", emit="shared")
    (header,) = folder.glob("*.h")
    (folder / "user.c").write_text(f'#include <errno.h>\n#include "{header.name}"\n')
    command = toolchain.compiler(targets.platform_of(None, None))
    subprocess.run([*command, "-c", "user.c", "-o", "user.o"], check=True)


@pytest.mark.parametrize("name", ["kernel", "malt_entry", "malloc", "free"])
def test_a_c_function_with_a_name_that_malt_uses(name, tmp_path):
    function = malt.extend.c_function(name, ["i64"], int)
    with pytest.raises(malt.CompileError, match=name):
        malt.compile(lambda n: function(n)).lower("i64").build(tmp_path / "out", emit="llvm")


def test_braces_in_a_message_are_not_a_format():
    def lookup(x):
        return {"{0.real}": 1}["{x!r} {}"] + x

    check(lookup, (1.0,), raises=KeyError)
    assert "{0}" in refusal(lambda x: x + 1, np.zeros(1, [("{0}", "f8")])).cause
