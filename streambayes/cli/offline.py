"""Commands that work on logs."""

from pathlib import Path
from typing import Annotated

import typer

from streambayes.cli.common import ConfigArgument, OutputOption, load, open_output, say
from streambayes.cli.reading import ProblemReport, progress_bar


def replay(
    config: ConfigArgument,
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Files, folders or -.")],
    final: Annotated[bool, typer.Option("--final", help="One record for each key.")] = False,
    output: OutputOption = None,
    topic: str | None = None,
    time: str | None = None,
    strict: Annotated[bool, typer.Option("--strict", help="Stop at a bad line.")] = False,
) -> None:
    """Run the engine over logs, with no broker."""
    from streambayes.logs import LogOptions
    from streambayes.replay.run import Replay

    settings = load(config)
    engine = settings.engine()
    try:
        with open_output(output) as file, progress_bar(output is None and not final) as progress:
            problems = None if strict else ProblemReport()
            run = Replay(settings, engine, LogOptions(topic, time), problems, progress)
            for lines in run.records(logs, final):
                if lines:
                    file.write(b"\n".join(lines) + b"\n")
                    file.flush()
    finally:
        say(engine.tally())


def simulate(
    config: ConfigArgument,
    count: Annotated[int, typer.Option("-n", min=1, metavar="N", help="How many messages.")] = 1000,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the log repeatable.")] = None,
    keys: Annotated[int, typer.Option(min=1, help="Keys for each belief that has them.")] = 3,
    interval: Annotated[float, typer.Option(min=0, help="Seconds between a key's events.")] = 1.0,
    output: OutputOption = None,
) -> None:
    """Write a log drawn from the models. Each topic's first line holds the true parameters."""
    import numpy as np

    from streambayes.replay import simulate as simulation

    devices = simulation.make_devices(load(config), keys, count, np.random.default_rng(seed))
    with open_output(output) as file:
        file.writelines(simulation.simulate(devices, count, interval))
