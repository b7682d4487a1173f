//! Servers and accounts with settings other than the defaults.

mod daylight_saving;
mod limits;
mod replica;
mod time_zones;

pub(crate) use daylight_saving::start_daylight_saving_server;
