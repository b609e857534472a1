"""What a config tells the reader of logs."""

from dataclasses import replace

from streambayes.config import Config
from streambayes.logs.options import LogOptions


def log_options_for(config: Config, options: LogOptions) -> LogOptions:
    """The options, completed by the config's time zone and its topics."""
    patterns = {
        source.topic: source.pattern
        for belief in config.beliefs.values()
        for source in belief.all_inputs().values()
    }
    first = next(iter(patterns.values()))
    return replace(
        options,
        zone=options.zone or config.zone(),
        default_topic=first.example({}) if len(patterns) == 1 and not first.captures else None,
        config_topics=tuple(patterns),
    )
