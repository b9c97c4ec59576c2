//! Named tokens: how they are stored, and the copy in memory that requests are checked against.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use super::Role;
use crate::model::time::{self, Rfc3339};
use crate::storage::{ChangeError, SettingsStore, StorageError, check_name, random_secret};

const ALL: &str = "access/";
const TOKENS: &str = "access/tokens/";
/// The prefix of a mark for each role that has had a token, so that revoking the last opens nothing.
const CLOSED: &str = "access/closed/";
/// When each token was last used, by its digest. Kept apart, so that no use can undo a revocation.
const USES: &str = "state/token-uses";

const TOKENS_MAX: usize = 1000;
/// How soon a change by another process takes effect here.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const SAVE_USES_INTERVAL: Duration = Duration::from_secs(60);

type Uses = BTreeMap<String, Rfc3339>;

/// A secret's SHA-256, in hexadecimal. The secret itself cannot be logged, nor its length learnt
/// from a comparison. A named token is 256 random bits, so it needs no slow hash.
pub struct Token(String);

impl Token {
    pub fn new(secret: &[u8]) -> Self {
        Self(hex::encode(digest(&SHA256, secret)))
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.0.as_bytes().ct_eq(other.0.as_bytes()).into()
    }
}

#[derive(Serialize, Deserialize)]
struct StoredToken {
    role: Role,
    sha256: String,
    created_at: Rfc3339,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NamedToken {
    pub name: String,
    pub role: Role,
    pub created_at: Rfc3339,
    pub last_used_at: Option<Rfc3339>,
}

/// Makes a token, and gives its secret, which is not stored.
pub fn add(settings: &dyn SettingsStore, name: &str, role: Role) -> Result<String, ChangeError> {
    check_name(name)?;
    if settings.list(TOKENS)?.len() >= TOKENS_MAX {
        return Err(ChangeError::Invalid(format!("there are {TOKENS_MAX} tokens; revoke some")));
    }
    let secret = format!("cliffless_{}", random_secret()?);
    let Token(sha256) = Token::new(secret.as_bytes());
    let token = StoredToken { role, sha256, created_at: Rfc3339(time::now()) };
    let taken = || {
        ChangeError::Conflict(format!(
            "there is a token {name:?}; revoke it, or choose another name"
        ))
    };
    settings.write_if_version(&format!("{TOKENS}{name}"), &token, 0)?.ok_or_else(taken)?;
    Ok(secret)
}

pub fn revoke(settings: &dyn SettingsStore, name: &str) -> Result<(), ChangeError> {
    let key = format!("{TOKENS}{name}");
    let missing = || ChangeError::Missing(format!("there is no token {name:?}"));
    let StoredToken { role, .. } = settings.read(&key)?.ok_or_else(missing)?;
    settings.write(&format!("{CLOSED}{}", role.name()), &true)?;
    Ok(settings.delete(&key).map(drop)?)
}

/// Lists the tokens, with their last uses as far as those have been saved.
pub fn list(settings: &dyn SettingsStore) -> Result<Vec<NamedToken>, StorageError> {
    let uses: Uses = settings.read(USES)?.unwrap_or_default();
    let listed = settings.list(TOKENS)?.into_iter().map(|document| {
        let StoredToken { role, sha256, created_at } = document.parse()?;
        let (name, last_used_at) =
            (document.key[TOKENS.len()..].into(), uses.get(&sha256).copied());
        Ok(NamedToken { name, role, created_at, last_used_at })
    });
    listed.collect()
}

/// A server's copy of the named tokens. While the store cannot be read, the last copy stands.
pub struct Tokens {
    pub settings: Arc<dyn SettingsStore>,
    /// Whether a role whose tokens were all revoked before the start is open again.
    reopens: bool,
    known: RwLock<Known>,
    /// Held during a reload, so that an older reading cannot replace a newer one.
    reloading: Mutex<()>,
}

#[derive(Default)]
struct Known {
    by_digest: HashMap<String, Holder>,
    /// Whether each role needs a token. None opens again while the server runs.
    closed: [bool; 3],
}

struct Holder {
    name: String,
    role: Role,
    /// The time of a use that has not been saved, or 0.
    used_at: AtomicI64,
}

impl Tokens {
    pub fn load(settings: Arc<dyn SettingsStore>, reopens: bool) -> Result<Self, StorageError> {
        let tokens =
            Self { settings, reopens, known: RwLock::default(), reloading: Mutex::default() };
        tokens.reload().map(|()| tokens)
    }

    pub fn reload(&self) -> Result<(), StorageError> {
        let _alone = self.reloading.lock();
        let (mut closed, mut by_digest) = (self.known.read().closed, HashMap::default());
        for document in self.settings.list(ALL)? {
            if let Some(name) = document.key.strip_prefix(TOKENS) {
                let StoredToken { role, sha256, .. } = document.parse()?;
                closed[role as usize] = true;
                by_digest.insert(sha256, Holder { name: name.into(), role, used_at: 0.into() });
            }
            for role in Role::ALL.into_iter().filter(|_| !self.reopens) {
                closed[role as usize] |= document.key.strip_prefix(CLOSED) == Some(role.name());
            }
        }
        let known = &mut *self.known.write();
        for (digest, holder) in &mut by_digest {
            holder.used_at = known.by_digest.remove(digest).map_or(0.into(), |old| old.used_at);
        }
        *known = Known { by_digest, closed };
        Ok(())
    }

    pub fn closes(&self, role: Role) -> bool {
        self.known.read().closed[role as usize]
    }

    /// Finds a token's name and role, and notes its use.
    pub fn present(&self, token: &Token) -> Option<(String, Role)> {
        let known = self.known.read();
        let holder = known.by_digest.get(&token.0)?;
        holder.used_at.store(time::now(), Relaxed);
        Some((holder.name.clone(), holder.role))
    }

    pub fn save_uses(&self) -> Result<(), StorageError> {
        let take = |(digest, holder): (&String, &Holder)| {
            (digest.clone(), holder.used_at.swap(0, Relaxed))
        };
        let recent = BTreeMap::from_iter(self.known.read().by_digest.iter().map(take));
        if recent.values().all(|used_at| *used_at == 0) {
            return Ok(());
        }
        let merge = |uses: &mut Uses| {
            uses.retain(|digest, _| recent.contains_key(digest));
            for (digest, used_at) in recent.iter().filter(|(_, used_at)| **used_at != 0) {
                let saved = uses.entry(digest.clone()).or_default();
                saved.0 = saved.0.max(*used_at);
            }
        };
        self.settings.update(USES, merge).map(drop)
    }

    /// Follows other processes' changes, and saves the uses, for as long as it is polled.
    pub async fn keep_current(self: Arc<Self>) {
        let mut saved_at = Instant::now();
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let (this, saves) = (self.clone(), saved_at.elapsed() >= SAVE_USES_INTERVAL);
            let round =
                move || this.reload().and_then(|()| if saves { this.save_uses() } else { Ok(()) });
            let outcome = tokio::task::spawn_blocking(round).await;
            if saves {
                saved_at = Instant::now();
                if let Ok(Err(error)) = outcome {
                    tracing::warn!(
                        "cannot refresh the tokens, so the last known ones stand: {error}"
                    );
                }
            }
        }
    }
}
