"""The subcommands and their options."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import typer

from tensorkiln.base.errors import InvalidValueError
from tensorkiln.cli import display
from tensorkiln.cli.array_files import read_inputs, write_outputs
from tensorkiln.cli.feeds import complete_feeds, parse_shapes
from tensorkiln.driver import api
from tensorkiln.driver.engine import Engine
from tensorkiln.driver.files import reading
from tensorkiln.driver.release import VERSION

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Source = Annotated[Path, typer.Argument(metavar="MODEL_OR_ENGINE", help="An ONNX file or an engine file.")]
Target = Annotated[str | None, typer.Option(help='"cpu" for this machine, or another such as "cpu:neon".')]
Threads = Annotated[int | None, typer.Option(min=1, help="By default, all the cores that it may use.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input", "-i", metavar="NAME=FILE", help="x=x.npy, or an .npz file of inputs. Repeatable."
    ),
]
SeededShapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="NAME=SIZES", help="Sizes of seeded inputs: x=1,3,224,224 or batch=4. Repeatable."
    ),
]
Seed = Annotated[int | None, typer.Option(min=0, help="Seeds the inputs that no file gives. 0 by default.")]
Precision = Annotated[str | None, typer.Option(help='Convert the model to "float16" or "bfloat16".')]
Recompile = Annotated[bool, typer.Option("--recompile", help="Ignore the code in an engine file.")]


def _show_version(asked: bool) -> None:
    if asked:
        display.show(f"tensorkiln {VERSION}")
        raise typer.Exit


@app.callback()
def tensorkiln(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Compile deep-learning models into fused native kernels, and run them."""


@app.command()
def compile(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The engine file to write.")],
    target: Target = "cpu",
    threads: Threads = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SIZES", help="Fix sizes: x=1,3,224,224 or batch=4. Repeatable."),
    ] = None,
    precision: Precision = None,
) -> None:
    """Compile a model into an engine file, which serves every input size."""
    _check_output(output, [model])
    if _is_engine(model):
        raise InvalidValueError(f"{model} is an engine file already; compile takes an ONNX file")
    shapes = parse_shapes(shape or [])
    with display.progress() as report:
        engine = api.compile(
            model,
            target=target or "cpu",
            threads=threads,
            shapes=shapes,
            precision=precision,
            _progress=report,
        )
        report("saving", 0, 1)
        engine.save(output)
    display.show_interface(engine)
    display.show(f"wrote {output}: {display.count(len(engine.kernels), 'kernel')} for {engine.target}")


@app.command()
def run(
    source: Source,
    inputs: Inputs = None,
    shape: SeededShapes = None,
    seed: Seed = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the outputs as .npz.")] = None,
    target: Target = None,
    threads: Threads = None,
    precision: Precision = None,
    recompile: Recompile = False,
) -> None:
    """Run a model or an engine once, and summarise its outputs."""
    shapes, (given, files) = parse_shapes(shape or []), read_inputs(inputs or [])
    if output is not None:
        _check_output(output, [source, *files])
    engine = _open(source, target, threads, precision, recompile)
    feeds, seeded = complete_feeds(engine.inputs, given, shapes, seed)
    outputs = engine.run(feeds)
    if output is not None:
        write_outputs(output, outputs)
    display.show_arrays(feeds, seeded, outputs)
    if output is not None:
        display.show(f"wrote {output}")


@app.command()
def bench(
    source: Source,
    inputs: Inputs = None,
    shape: SeededShapes = None,
    seed: Seed = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to measure for.")] = 2.0,
    target: Target = None,
    threads: Threads = None,
    precision: Precision = None,
    recompile: Recompile = False,
) -> None:
    """Time a model or an engine, after a warm-up."""
    shapes, (given, _) = parse_shapes(shape or []), read_inputs(inputs or [])
    engine = _open(source, target, threads, precision, recompile)
    feeds, seeded = complete_feeds(engine.inputs, given, shapes, seed)

    def time_runs(step: str, duration: float, at_least: int) -> list[float]:
        times: list[float] = []
        spent = 0.0
        while len(times) < at_least or spent < duration:
            report(step, spent, duration)
            start = time.perf_counter()
            engine.run(feeds)
            times.append(time.perf_counter() - start)
            spent += times[-1]
        return times

    with display.progress() as report:
        time_runs("warming up", seconds / 5, at_least=2)
        times = time_runs("measuring", seconds, at_least=5)
    display.show_arrays(feeds, seeded, {})
    display.show_times(times)


@app.command()
def profile(
    source: Source,
    inputs: Inputs = None,
    shape: SeededShapes = None,
    seed: Seed = None,
    runs: Annotated[int, typer.Option(min=1, help="How many runs to take the median of.")] = 10,
    target: Target = None,
    threads: Threads = None,
    precision: Precision = None,
    recompile: Recompile = False,
) -> None:
    """Show where the time goes, kernel by kernel, against this machine's limits."""
    shapes, (given, _) = parse_shapes(shape or []), read_inputs(inputs or [])
    engine = _open(source, target, threads, precision, recompile)
    feeds, seeded = complete_feeds(engine.inputs, given, shapes, seed)
    with display.progress() as report:
        report("measuring", 0, 1)
        measured = engine.profile(feeds, runs=runs)
    display.show_arrays(feeds, seeded, {})
    for line in measured._lines():
        display.show(line)


def _open(
    source: Path, target: str | None, threads: int | None, precision: str | None, recompile: bool
) -> Engine:
    with display.progress() as report:
        if _is_engine(source):
            if precision is not None:
                raise InvalidValueError(f"{source} is compiled already: --precision takes an ONNX file")
            return api.load(source, target=target, threads=threads, recompile=recompile, _progress=report)
        return api.compile(
            source, target=target or "cpu", threads=threads, precision=precision, _progress=report
        )


def _is_engine(path: Path) -> bool:
    with reading(path) as file:
        return path.suffix == ".kiln" or file.read(4) == b"PK\x03\x04"


def _check_output(output: Path, sources: list[Path]) -> None:
    """Refuse before the long work, not after it."""
    if not output.parent.is_dir():
        raise InvalidValueError(f"can't write {output}: there is no folder {output.parent}")
    for source in sources:
        if output.exists() and source.exists() and output.samefile(source):
            raise InvalidValueError(f"the output would overwrite {source}: choose another name for it")
