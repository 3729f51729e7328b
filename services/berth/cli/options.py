"""Options that several commands share. Every connection setting has an environment variable."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from berth.bus.location import SASL_MECHANISMS, Location, Security, read_secret_file

if TYPE_CHECKING:
    from berth.config.settings import Config

Command = Callable[..., Any]


def setting(flag: str, *names: str, **attributes: Any) -> Callable[[Command], Command]:
    """An option that is also read from BERTH_<FLAG>."""
    attributes.setdefault("envvar", "BERTH_" + flag.removeprefix("--").replace("-", "_").upper())
    return click.option(flag, *names, show_envvar=True, **attributes)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def read_secret(path: str | None, variable: str) -> str | None:
    """A secret is never an argument, which any user of the machine could read."""
    return (os.environ.get(variable) or None) if path is None else read_secret_file(path)


@dataclass(frozen=True)
class LogChoice:
    """What the options say of where the log is."""

    directory: str | None = None
    kafka: str | None = None
    prefix: str | None = None
    security: Security = Security()  # noqa: RUF009
    kafka_typed: bool = False
    """Whether --kafka was on the command line, and not only in the environment."""

    def locate(self, config: "Config | None" = None, directory: str | Path | None = None) -> Location:
        """`directory` is for commands that take it as an argument. What is typed beats the environment."""
        directory = directory or self.directory
        if directory and self.kafka_typed:
            raise click.UsageError("give a log directory or --kafka, not both")
        if directory:
            return Location(directory=Path(directory))
        if not self.kafka:
            raise click.UsageError("say where the log is: --kafka HOST:PORT, or --log DIR")
        prefix = self.prefix or (config or _load(os.environ.get("BERTH_CONFIG") or None)).topic_prefix
        return Location(kafka=self.kafka, prefix=prefix, security=self.security)

    def locate_by(self, config_path: str | None, directory: str | None = None) -> Location:
        """For commands that want only the topic prefix from a configuration file."""
        return self.locate(_load(config_path), directory)


def _load(path: str | None) -> "Config":
    from berth.config.loading import load_config

    return load_config(path)


_LOG_OPTIONS = together(
    setting("--log", "log_directory", metavar="DIR", help="The log in a directory."),
    setting("--kafka", metavar="HOST:PORT", help="The log in Kafka. Separate several brokers with commas."),
    setting("--topic-prefix", metavar="PREFIX", help="Overrides the configuration's topicPrefix."),
    setting("--kafka-tls", is_flag=True, help="Reach Kafka over TLS."),
    setting("--kafka-ca-file", metavar="FILE", help="Trust this CA for Kafka. Implies TLS."),
    setting("--kafka-cert-file", metavar="FILE", help="Show Kafka this certificate. Implies TLS."),
    setting("--kafka-key-file", metavar="FILE", help="That certificate's key."),
    setting("--kafka-username", metavar="NAME", help="Log in to Kafka with SASL."),
    setting("--kafka-password-file", metavar="FILE", help="Holds the password; or set BERTH_KAFKA_PASSWORD."),
    setting(
        "--kafka-sasl-mechanism",
        type=click.Choice(SASL_MECHANISMS, case_sensitive=False),
        default=SASL_MECHANISMS[0],
        show_default=True,
        help="How to log in.",
    ),
    setting("--kafka-token-file", metavar="FILE", help="Holds the token for OAUTHBEARER."),
    setting("--kafka-token-url", metavar="URL", help="Get that token here, with the user and password."),
    setting("--kafka-token-scope", metavar="SCOPE", help="The scope to ask that URL for."),
)


def log_options(command: Command) -> Command:
    """Adds the options that say where the log is, and passes them as one argument, `where`."""

    @functools.wraps(command)
    def with_choice(*arguments: Any, **given: Any) -> Any:
        source = click.get_current_context().get_parameter_source
        kafka_typed = source("kafka") is ParameterSource.COMMANDLINE
        directory = given.pop("log_directory")
        if kafka_typed and source("log_directory") is not ParameterSource.COMMANDLINE:
            directory = None
        security = Security(
            tls=given.pop("kafka_tls"),
            ca_file=given.pop("kafka_ca_file"),
            cert_file=given.pop("kafka_cert_file"),
            key_file=given.pop("kafka_key_file"),
            sasl_mechanism=given.pop("kafka_sasl_mechanism"),
            username=given.pop("kafka_username"),
            password=os.environ.get("BERTH_KAFKA_PASSWORD") or None,
            password_file=given.pop("kafka_password_file"),
            token_file=given.pop("kafka_token_file"),
            token_url=given.pop("kafka_token_url"),
            token_scope=given.pop("kafka_token_scope"),
        )
        where = LogChoice(directory, given.pop("kafka"), given.pop("topic_prefix"), security, kafka_typed)
        return command(*arguments, where=where, **given)

    return _LOG_OPTIONS(with_choice)


config_option = setting("--config", "config_path", metavar="FILE", help="The configuration file.")
cluster_options = together(
    setting("--kubeconfig", envvar="KUBECONFIG", metavar="FILE", help="How to reach the cluster."),
    setting("--context", "kube_context", metavar="NAME", help="The kubeconfig's context to use."),
)
output_option = click.option(
    "--output",
    "-o",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="For people, or for programs.",
)


directory_argument = click.argument("directory", metavar="[DIR]", required=False)
