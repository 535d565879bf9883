"""``stayfit federate``, and its four commands."""

from cyclopts import App

COMMANDS = {
    "simulate": "Run the moderator and every site in this process.",
    "init": "Write the schema for review, the certificates, and a key for each site.",
    "serve": "Start the moderator.",
    "join": "Start a site on its own file.",
}

command = App(name="federate", help="Train across sites that keep their rows, and may go absent.")
for position, (name, summary) in enumerate(COMMANDS.items()):
    command.command(f"{__name__}.{name}:command", name=name, help=summary, sort_key=position)
