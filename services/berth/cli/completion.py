"""`berth completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes your shell complete berth's commands.

    \b
    bash, in ~/.bashrc:  eval "$(berth completion bash)"
    zsh, in ~/.zshrc:    eval "$(berth completion zsh)"
    fish, once:          berth completion fish > ~/.config/fish/completions/berth.fish
    """
    click.echo(_SHELLS[shell](context.find_root().command, {}, "berth", "_BERTH_COMPLETE").source())
