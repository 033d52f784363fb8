"""Prints, as JSON, the commands, flags and schemas that the installed SkyPilot reports of itself."""
import json
import sys
from importlib.metadata import entry_points
from unittest import mock

import click


def commands(command, path, parent=None):
    context = click.Context(command, parent=parent, **command.context_settings)
    options = [param for param in command.params if isinstance(param, click.Option)]
    flags = [
        {"name": name, "takesValue": not (option.is_flag or option.count), "choices": list(getattr(option.type, "choices", []))}
        for option in options
        for name in option.opts + option.secondary_opts
    ]
    yield {"path": path, "flags": flags}
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), path + [name], context)


def root_command():
    """Starts the program, as far as the point where it would read its arguments."""
    (program,) = entry_points(group="console_scripts", name="sky")
    with mock.patch.object(click.Group, "main", autospec=True) as started:
        program.load()()
    return started.call_args.args[0]


def main():
    found = list(commands(root_command(), []))
    from sky.utils import schemas

    task = schemas.get_task_schema()
    task["properties"].update(
        resources=schemas.get_resources_schema(),
        service=schemas.get_service_schema(),
        file_mounts={"additionalProperties": schemas.get_storage_schema()},
    )
    formats = {"task": task, "config": schemas.get_config_schema(), "volume": schemas.get_volume_schema()}
    json.dump({"commands": found, "schemas": formats}, sys.stdout, default=str)


main()
