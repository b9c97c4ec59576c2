//! Values that a browser keeps for the server, signed so that it cannot change them.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::hmac;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::{Nanos, time};
use crate::storage::{SettingsStore, StorageError, random_secret};

/// The signing key, which all copies of a server share. It is state, so no backup has it.
const KEY: &str = "state/session-key";

pub struct Sealer(hmac::Key);

impl Sealer {
    /// Loads the store's key, or makes one. A value that was sealed for another `scope` is refused.
    pub fn load(settings: &dyn SettingsStore, scope: &str) -> Result<Self, StorageError> {
        settings.write_if_version(KEY, &random_secret()?, 0)?;
        let secret: Option<String> = settings.read(KEY)?;
        let secret = secret.ok_or_else(|| StorageError::new("the key for sessions is missing"))?;
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, format!("{secret}{scope}").as_bytes())))
    }

    /// Encodes a value for one `purpose`, such as a cookie's name. Anyone can read it.
    pub fn seal(&self, purpose: &str, value: &impl Serialize, lifetime: Nanos) -> String {
        let json = serde_json::json!([purpose, time::now() + lifetime, value]).to_string();
        format!("{}.{}", BASE64.encode(&json), BASE64.encode(hmac::sign(&self.0, json.as_bytes())))
    }

    pub fn open<T: DeserializeOwned>(&self, purpose: &str, sealed: &str) -> Option<T> {
        let (json, signature) = sealed.split_once('.')?;
        let json = BASE64.decode(json).ok()?;
        hmac::verify(&self.0, &json, &BASE64.decode(signature).ok()?).ok()?;
        let (own, until, value): (String, Nanos, T) = serde_json::from_slice(&json).ok()?;
        (own == purpose && time::now() < until).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::HOUR;

    #[test]
    fn a_value_opens_only_unchanged_in_time_and_for_its_purpose() {
        let [ours, theirs] = [b"a", b"b"].map(|key| Sealer(hmac::Key::new(hmac::HMAC_SHA256, key)));
        let open = |sealed: String| ours.open::<u8>("session", &sealed);
        assert_eq!(open(ours.seal("session", &7, HOUR)), Some(7));
        assert_eq!(open(ours.seal("session", &7, -1)), None);
        assert_eq!(open(ours.seal("attempt", &7, HOUR)), None);
        assert_eq!(open(theirs.seal("session", &7, HOUR)), None);
    }
}
