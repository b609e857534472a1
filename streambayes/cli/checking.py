"""The `check` command."""

from streambayes.cli.common import ConfigArgument, say


def check(config: ConfigArgument) -> None:
    """Validate a config, and warn of settings that cannot do what they seem to."""
    from streambayes.config.advice import advise
    from streambayes.config.loader import ConfigFile

    file = ConfigFile(config)
    settings = file.load()
    for place, warning in advise(settings):
        say(f"warning: {file.at(place, warning)}")
    output = settings.output
    for name, belief in settings.beliefs.items():
        inputs = belief.all_inputs().values()
        first = next(iter(inputs))
        key = "/".join(f"{{{part}}}" for part in (*first.pattern.captures, *first.key_paths()))
        [topic] = output.topics(output.templates()[0], name, [key])
        print(f"{name}: {', '.join(s.topic for s in inputs)} -> {belief.model.type} -> {topic}")
    say(f"{config} is valid")
