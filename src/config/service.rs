//! The settings as the service gets them, for commands that run outside it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{Context, SHA256};
use toml::{Table, Value};

use super::layers::{
    DROP_INS, MAX_FILE_BYTES, file_layers, from_variables, merge, parse, standard_files,
};
use super::{ConfigError, Settings};
use crate::host::{Host, read_text, resolve};

const FOLDER: &str = "/etc/drainlock";
/// The unit's `EnvironmentFile`.
pub const ENVIRONMENT: &str = "/etc/drainlock/environment";

/// Loads the settings that the service would start with, on the host whose files are under `root`.
pub fn load(root: &Path) -> Result<Settings, ConfigError> {
    let mut layers = file_layers(standard_files(root)?, false)?;
    layers.extend(from_variables(environment(root).into_iter())?);
    merge(layers)
}

/// Loads this host's settings, with the service's variables in place of this process's, unless a
/// file is given or there is no service.
pub fn load_like_service(host: &Host, given: Option<&Path>) -> Result<Settings, ConfigError> {
    match given.is_some() || host.is_bottlerocket() {
        true => super::load(host, given).map(|(settings, _)| settings),
        false => load(Path::new("/")),
    }
}

/// Reads an `EnvironmentFile`'s assignments. The last one of a name counts.
fn assignments(text: &str) -> BTreeMap<String, String> {
    let unquoted = |value: &str| {
        let between = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
        let double = || between('"').map(|inner| inner.replace("\\\"", "\""));
        let single = between('\'').map(str::to_owned);
        single.or_else(double).unwrap_or_else(|| value.to_owned())
    };
    let joined = text.replace("\\\n", "");
    let pairs = joined.lines().filter_map(|line| line.split_once('='));
    pairs
        .map(|(name, value)| (name.trim().to_owned(), unquoted(value.trim())))
        .collect()
}

/// The variables that the service gets from its `EnvironmentFile`.
pub fn environment(root: &Path) -> BTreeMap<String, String> {
    assignments(&read_text(&resolve(root, ENVIRONMENT), MAX_FILE_BYTES).unwrap_or_default())
}

/// The variables of the service that give a key of the settings `toml` another value.
pub fn overriding(root: &Path, toml: &str) -> Result<Vec<String>, ConfigError> {
    let settings = parse("the settings", toml)?;
    let mut layers = from_variables(environment(root).into_iter())?;
    layers.retain(|(_, layer)| contradicts(layer, &settings));
    Ok(layers.into_iter().map(|(name, _)| name).collect())
}

fn contradicts(layer: &Table, settings: &Table) -> bool {
    layer
        .iter()
        .any(|(key, value)| match (value, settings.get(key)) {
            (Value::Table(layer), Some(Value::Table(settings))) => contradicts(layer, settings),
            (value, set) => set.is_some_and(|set| set != value),
        })
}

/// What `digest` gives in a Bottlerocket host container that has this user data.
pub fn user_data_digest(text: &str) -> String {
    BASE64_STANDARD.encode(ring::digest::digest(&SHA256, text.as_bytes()))
}

/// Identifies the content of the files in /etc/drainlock, or of the user data, so that a daemon
/// which started with other ones can be told.
pub fn digest() -> String {
    if let Some(file) = Host::detect().user_data() {
        return user_data_digest(&read_text(&file, MAX_FILE_BYTES).unwrap_or_default());
    }
    let entries = [FOLDER, DROP_INS].into_iter().flat_map(fs::read_dir);
    let mut files: Vec<_> = entries.flatten().flatten().map(|it| it.path()).collect();
    files.retain(|file| file.is_file());
    files.sort();
    let mut digest = Context::new(&SHA256);
    for file in files {
        let text = read_text(&file, MAX_FILE_BYTES).unwrap_or_default();
        digest.update(format!("{file:?} {text:?}\n").as_bytes());
    }
    BASE64_STANDARD.encode(digest.finish())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Mode;

    #[test]
    fn a_variable_overrides_only_a_key_that_is_set_to_something_else() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("etc/drainlock");
        fs::create_dir_all(&folder).unwrap();
        let variables = "DRAINLOCK_MODE=observe\nDRAINLOCK_SHUTDOWN__BUDGET=9m\nHTTPS_PROXY=x";
        fs::write(folder.join("environment"), variables).unwrap();
        let overriding = |toml| overriding(root.path(), toml).unwrap().join(" ");
        assert_eq!(
            overriding("mode = 'observe'\nshutdown.action = 'drain'"),
            ""
        );
        assert_eq!(
            overriding("mode = 'enforce'\nshutdown.budget = '1m'"),
            "DRAINLOCK_MODE DRAINLOCK_SHUTDOWN__BUDGET"
        );
    }

    #[test]
    fn the_environment_file_overrides_the_files_of_the_same_root() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("etc/drainlock");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("config.toml"), "mode = 'teardown'").unwrap();
        for (environment, mode) in [
            (
                "#DRAINLOCK_MODE=observe\nHTTPS_PROXY=x",
                Some(Mode::Teardown),
            ),
            (
                "DRAINLOCK_MODE=x\n DRAINLOCK_MODE = \"observe\"\r\n",
                Some(Mode::Observe),
            ),
            ("DRAINLOCK_MODE='obs\\\nerve'", Some(Mode::Observe)),
            ("DRAINLOCK_MODE=x", None),
        ] {
            fs::write(folder.join("environment"), environment).unwrap();
            assert_eq!(
                load(root.path()).ok().map(|it| it.mode),
                mode,
                "{environment}"
            );
        }
    }
}
