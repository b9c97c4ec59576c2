//! The flags by which people sign in: through a proxy, or through OpenID Connect.

use std::net::IpAddr;
use std::path::PathBuf;

use axum::http::HeaderName;
use ipnet::IpNet;
use url::Url;

use crate::api::CALLBACK;
use crate::auth::{Member, Oidc, OidcClient, Roster, Sealer};
use crate::cli::Failure;
use crate::storage::SettingsStore;

#[derive(clap::Args)]
#[command(next_help_heading = "Sign-in")]
pub struct PeopleArgs {
    /// The addresses of proxies whose X-Forwarded-For and --user-header are believed
    #[arg(long, env = "CLIFFLESS_TRUSTED_PROXY", value_name = "CIDR")]
    #[arg(value_delimiter = ',', value_parser = network)]
    pub trusted_proxy: Vec<IpNet>,

    /// The header in which a trusted proxy names the person who has signed in, such as `Remote-User`
    #[arg(long, env = "CLIFFLESS_USER_HEADER", value_name = "NAME", requires = "trusted_proxy")]
    pub user_header: Option<HeaderName>,

    /// The OpenID Connect provider at which people sign in
    #[arg(long, env = "CLIFFLESS_OIDC_ISSUER", value_name = "URL", requires = "oidc_client_id")]
    #[arg(value_parser = OidcClient::secure_url)]
    oidc_issuer: Option<Url>,

    /// This server's client id there. Its redirect URL is --public-url with /api/auth/callback
    #[arg(long, env = "CLIFFLESS_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,

    /// The client's secret, unless it is a public client
    #[arg(long, env = "CLIFFLESS_OIDC_CLIENT_SECRET", value_name = "SECRET")]
    #[arg(hide_env_values = true, requires = "oidc_issuer")]
    oidc_client_secret: Option<String>,

    /// A file that holds the client's secret
    #[arg(long, env = "CLIFFLESS_OIDC_CLIENT_SECRET_FILE", value_name = "FILE")]
    #[arg(conflicts_with = "oidc_client_secret", requires = "oidc_issuer")]
    oidc_client_secret_file: Option<PathBuf>,

    /// Who may read: names or addresses, `*@DOMAIN`, `group:NAME` or `*` [default: all whom the
    /// proxy lets in; of the provider's users, none]
    #[arg(long, env = "CLIFFLESS_ALLOWED_USER", value_name = "WHO", value_delimiter = ',')]
    allowed_user: Vec<Member>,

    /// Who may also change settings, written in the same way
    #[arg(long, env = "CLIFFLESS_ADMIN_USER", value_name = "WHO", value_delimiter = ',')]
    admin_user: Vec<Member>,
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let (text, expected) = (text.trim(), "expected an address, or a network such as 10.0.0.0/8");
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| expected)
}

impl PeopleArgs {
    pub fn has_sign_in(&self) -> bool {
        self.user_header.is_some() || self.oidc_issuer.is_some()
    }

    /// The lists of people. It fails if they would have no effect, or let no one in.
    pub fn roster(&self) -> Result<Roster, Failure> {
        let roster = Roster { readers: self.allowed_user.clone(), admins: self.admin_user.clone() };
        let is_empty = roster.readers.is_empty() && roster.admins.is_empty();
        Err(Failure::new(match self.oidc_issuer {
            Some(_) if is_empty => {
                "say who may enter through --oidc-issuer, with --allowed-user or --admin-user"
            }
            None if roster.groups().next().is_some() => "only --oidc-issuer tells people's groups",
            None if !is_empty && !self.has_sign_in() => {
                "--allowed-user and --admin-user need --user-header or --oidc-issuer"
            }
            _ => return Ok(roster),
        }))
    }

    pub fn oidc(
        &self,
        settings: &dyn SettingsStore,
        public_url: &Url,
    ) -> Result<Option<Oidc>, Failure> {
        let Some((issuer, id)) = self.oidc_issuer.clone().zip(self.oidc_client_id.clone()) else {
            return Ok(None);
        };
        let unreadable = |cause| {
            Failure::new(format!("cannot read --oidc-client-secret-file ({cause}); check its path"))
        };
        let from_file = self
            .oidc_client_secret_file
            .as_ref()
            .map(std::fs::read_to_string)
            .transpose()
            .map_err(unreadable)?;
        let secret = self.oidc_client_secret.clone().or(from_file).map(|it| it.trim().to_owned());
        // A session from another provider names someone else, even by the same name.
        let sealer = Sealer::load(settings, issuer.as_str()).map_err(Failure::new)?;
        let redirect_url = format!("{}{CALLBACK}", public_url.as_str().trim_end_matches('/'));
        let groups = self.roster()?.groups().cloned().collect();
        Ok(Some(Oidc::new(OidcClient { issuer, id, secret, redirect_url, groups }, sealer)))
    }
}
