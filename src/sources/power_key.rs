//! Reads the power key from its input devices, beside logind.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use evdev::raw_stream::{EventStream, RawDevice};
use evdev::{EventSummary, KeyCode};
use tokio_util::task::AbortOnDropHandle;

use crate::engine::{Event, ShutdownSign, Sign};
use crate::host::{Host, systemd};
use crate::runner::Inbox;

const KEYS: [KeyCode; 2] = [KeyCode::KEY_POWER, KeyCode::KEY_POWER2];
/// Devices are stored under their own names, so that a press that no daemon was there for is not lost.
const DEVICE_PREFIX: &str = "event";

pub struct PowerKey {
    host: Host,
    inbox: Inbox,
    /// `None` for a device that has no power key.
    devices: BTreeMap<String, Option<AbortOnDropHandle<()>>>,
}

/// The input devices, by name.
pub fn devices(host: &Host) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(host.path("/dev/input")).into_iter().flatten().flatten();
    let named = entries.map(|entry| (entry.file_name().display().to_string(), entry.path()));
    named.filter(|(name, _)| name.starts_with(DEVICE_PREFIX)).collect()
}

pub fn with_power_key(fd: OwnedFd) -> io::Result<Option<RawDevice>> {
    let has_key =
        |device: &RawDevice| device.supported_keys().is_some_and(|keys| KEYS.iter().any(|key| keys.contains(*key)));
    Ok(Some(RawDevice::from_fd(fd)?).filter(has_key))
}

impl PowerKey {
    pub fn new(host: Host, inbox: Inbox) -> PowerKey {
        PowerKey { host, inbox, devices: BTreeMap::new() }
    }

    pub fn is_read(&self) -> bool {
        self.devices.values().flatten().any(|reader| !reader.is_finished())
    }

    /// Takes up devices that have appeared, and forgets those that have gone.
    pub fn scan(&mut self) {
        let present = devices(&self.host);
        self.devices.retain(|name, reader| {
            let keep =
                present.iter().any(|(other, _)| other == name) && !reader.as_ref().is_some_and(|it| it.is_finished());
            if !keep {
                systemd::unstore(name);
            }
            keep
        });
        for (name, path) in present {
            if !self.devices.contains_key(&name)
                && let Ok(file) = File::open(path)
            {
                self.adopt(name, file.into());
            }
        }
    }

    pub fn adopt(&mut self, name: String, fd: OwnedFd) {
        match with_power_key(fd).and_then(|device| device.map(RawDevice::into_event_stream).transpose()) {
            Ok(events) => {
                events.iter().for_each(|events| systemd::store(&name, events.device()));
                let reader =
                    events.map(|events| AbortOnDropHandle::new(tokio::spawn(read(events, self.inbox.clone()))));
                self.devices.insert(name, reader);
            }
            Err(_) => systemd::unstore(&name),
        }
    }

    pub fn close(&mut self) {
        std::mem::take(&mut self.devices).keys().for_each(|name| systemd::unstore(name));
    }
}

async fn read(mut events: EventStream, inbox: Inbox) {
    while let Ok(event) = events.next_event().await {
        if matches!(event.destructure(), EventSummary::Key(_, key, value) if KEYS.contains(&key) && value > 0) {
            inbox.send(Event::Sign(Sign::Shutdown(ShutdownSign::PowerKey)));
        }
    }
}
