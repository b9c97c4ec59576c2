//! The flags of alerts.

use std::path::PathBuf;

use url::Url;

use crate::alerts::{Channel, ChannelKind, RuleFiles, Sources, Surroundings};
use crate::api;
use crate::cli::{Failure, one_line};

#[derive(clap::Args)]
#[command(next_help_heading = "Alerts")]
pub struct AlertArgs {
    /// A file of alert rules in Prometheus's format. It is read again when it changes
    #[arg(long, env = "CLIFFLESS_RULES", value_name = "FILE", value_delimiter = ',')]
    rules: Vec<PathBuf>,

    /// A webhook for all alerts. Its body is the JSON that Alertmanager sends
    #[arg(long, env = "CLIFFLESS_NOTIFY", value_name = "URL", hide_env_values = true)]
    notify: Vec<String>,

    /// A URL to request each minute, for a service that tells you when that stops
    #[arg(long, env = "CLIFFLESS_HEARTBEAT_URL", value_name = "URL", hide_env_values = true)]
    heartbeat_url: Option<String>,
}

impl AlertArgs {
    /// Reads and checks the rules and channels that the flags give.
    pub fn sources(&self, public_url: &Url) -> Result<Sources, Failure> {
        let webhooks = self.notify.iter().map(|url| ("--notify", ChannelKind::Webhook, url));
        let heartbeat =
            self.heartbeat_url.iter().map(|url| ("--heartbeat-url", ChannelKind::Heartbeat, url));
        let channels = webhooks.chain(heartbeat).enumerate().map(|(index, (flag, kind, url))| {
            let channel = Channel::new(kind, url);
            channel
                .check(public_url)
                .map_err(|problem| Failure::new(format!("{flag}: {problem}")))?;
            let is_repeat = kind == ChannelKind::Webhook && index > 0;
            Ok((if is_repeat { format!("{flag} {}", index + 1) } else { flag.into() }, channel))
        });
        let surroundings =
            Surroundings { parse_grouping: api::parse_grouping, public_url: public_url.clone() };
        let files = RuleFiles::load(&self.rules, &surroundings)
            .map_err(|it| Failure::new(one_line(&it)))?;
        Ok(Sources { channels: channels.collect::<Result<_, Failure>>()?, files, surroundings })
    }
}
