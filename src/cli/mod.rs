//! The command line: one file per command.

mod cluster_history;
mod config;
mod controller;
mod doctor;
mod drain;
mod dry_run;
mod failure;
mod generate;
mod history;
mod install;
mod installer;
mod kubeconfig;
mod output;
mod pause;
mod plan;
mod progress;
mod queue;
mod rehearse;
mod replica;
mod restore;
mod run;
mod signals;
mod status;
mod status_incidents;
mod surge_forecast;
mod targets;
mod test_webhooks;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use serde_json::json;

use self::failure::Reason;
use crate::aws::Aws;
use crate::config::ConfigError;
use crate::engine::parse_span;
use crate::host::Host;
use crate::runner::context::Context;

const FAILED: u8 = 1;
const USAGE_ERROR: u8 = 2;

const AFTER_HELP: &str = "\
Settings come from /etc/drainlock/config.toml and /etc/drainlock/conf.d/*.toml, then from variables \
named DRAINLOCK_SECTION__KEY. `drainlock config show` prints them all.

The exit status is 0 if done or healthy, 1 if failed, and 2 for wrong usage or settings.";

/// Drains a Kubernetes node on EC2 before the machine goes away
#[derive(Parser)]
#[command(name = "drainlock", version, after_help = AFTER_HELP)]
struct Cli {
    /// Read this file of settings instead of those in /etc/drainlock
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon (the default)
    Run,
    /// Show what is held and happening now, here or across nodes
    Status(status::Arguments),
    /// Show past incidents, pod by pod: this node's, or those of nodes that may be gone
    ///
    /// --node, --instance and --all read the history that `drainlock controller` keeps in the cluster.
    History(history::Arguments),
    /// Check whether this node would be drained if it were stopped now
    ///
    /// The running daemon makes the checks, with its own settings, environment and credentials.
    Doctor(doctor::Arguments),
    /// Forecast a drain by dry runs, or list the whole cluster's risks, changing nothing
    Plan(plan::Arguments),
    /// Hand this node's daemon a notice, follow its drain, and restore the node
    ///
    /// Pods are really evicted, with the time that such a notice gives. Work that cannot move is
    /// left running, no lifecycle hook is called, and the machine stays up. A real notice takes
    /// over, and a pause or Ctrl-C ends it. It needs root.
    Rehearse(rehearse::Arguments),
    /// Drain this node, or others a few at a time
    Drain(drain::Arguments),
    /// Undo a drain, or what a removed daemon left
    Restore(restore::Arguments),
    /// The emergency stop: hold every drain and lifecycle hook that can wait, in the whole fleet
    Pause(pause::Arguments),
    /// End a pause, and carry on where it began
    Resume(pause::Arguments),
    /// Drain the nodes that an SQS queue has notices for, from one place
    Queue(queue::Arguments),
    /// Start the replacements of pods before they are evicted, and keep the cluster's history
    Controller(controller::Arguments),
    /// Check or print the settings, or try their webhooks
    #[command(subcommand)]
    Config(config::Command),
    /// Install this binary as the host's service, or bring the service up to date
    ///
    /// It changes only what differs, and returns once the daemon runs with this binary and the
    /// settings in /etc/drainlock. Nothing is drained, and the delay lock is held throughout. Beside
    /// a deb or an rpm of drainlock it changes nothing.
    Install(install::Options),
    /// Remove what `install` put on this host, and the daemon's state
    Uninstall(install::HostOptions),
    /// Do the work of the Helm chart's pods
    #[command(hide = true, subcommand)]
    Installer(installer::Command),
    /// Do a step of the deb's or the rpm's scripts
    #[command(hide = true)]
    PackageScript(install::package::Arguments),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Generate { directory: PathBuf },
}

/// A command's result: true if all is well, false if it has printed what is not.
type CommandResult = anyhow::Result<bool>;

fn duration(text: &str) -> Result<Duration, String> {
    let in_range = |span: &Duration| (1..=30 * 86_400).contains(&span.as_secs());
    parse_span(text)
        .filter(in_range)
        .ok_or_else(|| "write a duration from 1s to 30d, such as 90s, 10m or 1h30m".into())
}

pub async fn run() -> ExitCode {
    // Read from the raw arguments, since wrong usage is answered in JSON too.
    let wants_json = std::env::args_os().any(|argument| argument == "--json");
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        if wants_json && error.use_stderr() {
            let text = error.to_string();
            let message = text
                .split("\n\n")
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            let _ = failure::print_json(&json!({}), Some(&Reason::Usage.error(message)));
        }
        error.exit()
    });
    let error = match dispatch(cli).await {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => return FAILED.into(),
        Err(error) => error,
    };
    if wants_json && !output::has_printed_json() {
        let _ = failure::print_json(&json!({}), Some(&error));
    }
    output::error(&format!("{error:#}"));
    match error.is::<ConfigError>() {
        true => USAGE_ERROR.into(),
        false => FAILED.into(),
    }
}

async fn dispatch(cli: Cli) -> CommandResult {
    let host = Host::detect();
    let load = || crate::config::load(&host, cli.config.as_deref());
    let context_with = |settings| {
        anyhow::Ok(Context {
            host: host.clone(),
            settings,
            aws: Aws::new()?,
        })
    };
    // Wrong settings must not keep anyone from looking, pausing, or undoing a drain.
    let default_context = || context_with(Default::default());
    match cli.command.unwrap_or(Command::Run) {
        Command::Run => match load() {
            Ok((settings, _)) => run::run(context_with(settings)?).await,
            Err(error) => run::refuse(&host, error).await,
        },
        Command::Status(arguments) => status::run(&default_context()?, arguments).await,
        Command::History(arguments) => history::run(&default_context()?, arguments).await,
        Command::Doctor(arguments) => {
            match crate::config::load_like_service(&host, cli.config.as_deref()) {
                Ok(settings) => doctor::run(&context_with(settings)?, None, arguments).await,
                Err(error) => doctor::run(&default_context()?, Some(error), arguments).await,
            }
        }
        Command::Plan(arguments) => plan::run(&context_with(load()?.0)?, arguments).await,
        Command::Rehearse(arguments) => rehearse::run(&host, arguments).await,
        Command::Drain(arguments) => drain::run(context_with(load()?.0)?, arguments).await,
        Command::Restore(arguments) => restore::run(&default_context()?, arguments).await,
        Command::Pause(arguments) => pause::pause(&default_context()?, arguments).await,
        Command::Resume(arguments) => pause::resume(&default_context()?, arguments).await,
        Command::Queue(arguments) => queue::run(context_with(load()?.0)?, arguments).await,
        Command::Controller(arguments) => {
            controller::run(context_with(load()?.0)?, arguments).await
        }
        Command::Config(command) => config::run(command, &host, load).await,
        Command::Install(options) => {
            install::print(&install::install(&options).await?, &options.host)
        }
        Command::Uninstall(options) => {
            install::print(&install::uninstall(&options).await?, &options)
        }
        Command::Installer(command) => installer::run(command, &host).await,
        Command::PackageScript(arguments) => install::package::run(arguments).await,
        Command::Generate { directory } => generate::run(&directory),
    }
}
