//! `cliffless token`: adds, lists and revokes named tokens.

use std::path::PathBuf;
use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::client::{self, Client};
use super::{Failure, one_line, say};
use crate::api::{NewToken, TokenList, TokenRequest};
use crate::auth::Role;
use crate::auth::tokens::{self, NamedToken};
use crate::storage::{self, SettingsStore};

const ROUTE: &str = "/admin/v1/tokens";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token, and write it to standard output. It is never shown again
    Add {
        name: String,
        /// What the token may do
        #[arg(long)]
        role: Role,
        #[command(flatten)]
        target: Target,
    },
    /// List the tokens, and when each was last used
    List {
        #[command(flatten)]
        target: Target,
    },
    /// Revoke a token
    Revoke {
        name: String,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    server: client::Args,
    /// Change this data directory in place of asking --url, which needs no admin token. A server
    /// that has it open follows within a second
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

/// A place that keeps tokens.
trait Keeper {
    fn add(&self, name: String, role: Role) -> Result<String, Failure>;
    fn list(&self) -> Result<Vec<NamedToken>, Failure>;
    fn revoke(&self, name: &str) -> Result<(), Failure>;
}

pub fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Add { name, role, target } => target.open()?.add(name, role).map(say),
        Command::List { target } => target.open()?.list().map(|all| print_table(&all)),
        Command::Revoke { name, target } => target.open()?.revoke(&name),
    }
}

impl Target {
    fn open(self) -> Result<Box<dyn Keeper>, Failure> {
        let Some(dir) = self.data_dir else { return Ok(Box::new(Client::new(self.server)?)) };
        let failure = |error| Failure::new(format!("the data directory {} {error}", dir.display()));
        let settings = storage::open_settings(&dir).map_err(failure)?;
        Ok(Box::new(Directory { dir, settings }))
    }
}

fn print_table(all: &[NamedToken]) {
    let width = all.iter().map(|token| token.name.chars().count()).fold(4, usize::max);
    say(format_args!("{:width$}  {:6}  {:20}  LAST USED", "NAME", "ROLE", "CREATED"));
    for NamedToken { name, role, created_at, last_used_at } in all {
        let used = last_used_at.map_or("never".into(), |time| time.to_string());
        say(format_args!("{:width$}  {:6}  {created_at}  {used}", one_line(name), role.name()));
    }
}

struct Directory {
    dir: PathBuf,
    settings: Arc<dyn SettingsStore>,
}

impl Keeper for Directory {
    fn add(&self, name: String, role: Role) -> Result<String, Failure> {
        tokens::add(&*self.settings, &name, role).map_err(Failure::new)
    }

    fn list(&self) -> Result<Vec<NamedToken>, Failure> {
        tokens::list(&*self.settings).map_err(Failure::new)
    }

    fn revoke(&self, name: &str) -> Result<(), Failure> {
        tokens::revoke(&*self.settings, name).map_err(Failure::new)
    }
}

impl Drop for Directory {
    /// Gives a file that `sudo` has made to the store's owner.
    fn drop(&mut self) {
        storage::hand_back(&self.dir);
    }
}

impl Keeper for Client {
    fn add(&self, name: String, role: Role) -> Result<String, Failure> {
        let body = serde_json::json!(TokenRequest { name, role }).to_string();
        let answer = self.body_of(self.post(ROUTE).content_type("application/json").send(body))?;
        serde_json::from_slice(&answer)
            .map(|NewToken { token }| token)
            .map_err(|_| self.unexpected())
    }

    fn list(&self) -> Result<Vec<NamedToken>, Failure> {
        let answer = self.body_of(self.get(ROUTE).call())?;
        serde_json::from_slice(&answer)
            .map(|TokenList { tokens, .. }| tokens)
            .map_err(|_| self.unexpected())
    }

    fn revoke(&self, name: &str) -> Result<(), Failure> {
        let route = format!("{ROUTE}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
        self.body_of(self.delete(&route).call()).map(drop)
    }
}
