//! The contract for what people change: rules, channels, tokens and the like.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::StorageError;

/// The prefix of the keys that belong to a running server, such as which alerts are firing. Backups
/// and replicas leave them out.
const STATE: &str = "state/";
/// The key of a mark that a restore leaves. While it is there, no notification is sent.
pub const RESTORED: &str = "alerts/restored";
/// How often a change is tried while other writers get in first.
const ATTEMPTS: usize = 5;

/// A document's version, which each write raises. A key that has no document has the version 0.
pub type Version = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Document {
    pub key: String,
    pub version: Version,
    pub json: String,
}

/// Why a person's change of a setting was not made.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Missing(String),
    /// The setting is not as the person last saw it.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// Checks a name that a person has given to a setting. It becomes a part of keys and of URLs.
pub fn check_name(name: &str) -> Result<(), ChangeError> {
    let is_allowed = |letter: char| letter.is_alphanumeric() || " -_.:@".contains(letter);
    let is_plain = name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed);
    match is_plain && name.len() <= 100 && !name.ends_with(' ') {
        true => Ok(()),
        false => Err(ChangeError::Invalid(
            "a name starts with a letter or a digit, may also have spaces and -_.:@, and takes up \
             to 100 bytes"
                .into(),
        )),
    }
}

/// A store of small JSON documents. Every method blocks, and other processes may share the store.
/// A write is durable when it returns. One that fails may still have taken effect.
pub trait SettingsStore: Send + Sync {
    fn get(&self, key: &str) -> Result<Option<Document>, StorageError>;

    /// Lists the documents whose keys start with `prefix`, in order of key.
    fn list(&self, prefix: &str) -> Result<Vec<Document>, StorageError>;

    /// Writes a document if it still has the version `expected`, and gives its new version. Of
    /// several writers that expect the same version, at most one succeeds. The others get `None`.
    fn put_if_version(
        &self,
        key: &str,
        json: &str,
        expected: Version,
    ) -> Result<Option<Version>, StorageError>;

    /// Deletes a document, and gives whether there was one.
    fn delete(&self, key: &str) -> Result<bool, StorageError>;
}

impl Document {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, StorageError> {
        serde_json::from_str(&self.json).map_err(|cause| {
            StorageError::new(format!("the setting {} cannot be read: {cause}", self.key))
        })
    }
}

impl dyn SettingsStore + '_ {
    pub fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StorageError> {
        self.get(key)?.as_ref().map(Document::parse).transpose()
    }

    /// Runs [`SettingsStore::put_if_version`] on a value.
    pub fn write_if_version(
        &self,
        key: &str,
        value: &impl Serialize,
        expected: Version,
    ) -> Result<Option<Version>, StorageError> {
        self.put_if_version(
            key,
            &serde_json::to_string(value).map_err(StorageError::new)?,
            expected,
        )
    }

    /// Writes a document, whatever it held before.
    pub fn write(&self, key: &str, value: &impl Serialize) -> Result<Version, StorageError> {
        self.replace(key, |_| Ok(value))
    }

    /// Changes a document, or the default if there is none. `change` may be called several times.
    pub fn update<T: Default + Serialize + DeserializeOwned>(
        &self,
        key: &str,
        change: impl Fn(&mut T),
    ) -> Result<Version, StorageError> {
        self.replace(key, |old| {
            let mut value = old.map(Document::parse).transpose()?.unwrap_or_default();
            change(&mut value);
            Ok(value)
        })
    }

    fn replace<T: Serialize>(
        &self,
        key: &str,
        new: impl Fn(Option<&Document>) -> Result<T, StorageError>,
    ) -> Result<Version, StorageError> {
        for _ in 0..ATTEMPTS {
            let old = self.get(key)?;
            let expected = old.as_ref().map_or(0, |old| old.version);
            if let Some(version) = self.write_if_version(key, &new(old.as_ref())?, expected)? {
                return Ok(version);
            }
        }
        Err(StorageError::new(format!("others keep changing the setting {key}")))
    }

    /// Lists the documents that backups and replicas carry.
    pub fn list_lasting(&self) -> Result<Vec<Document>, StorageError> {
        let mut all = self.list("")?;
        all.retain(|document| !document.key.starts_with(STATE));
        Ok(all)
    }

    /// Adds documents to a store that has none of their keys.
    pub fn fill(&self, documents: &[Document]) -> Result<(), StorageError> {
        documents.iter().try_for_each(|Document { key, json, .. }| {
            let taken = || StorageError::new(format!("the setting {key} is there already"));
            self.put_if_version(key, json, 0)?.map(drop).ok_or_else(taken)
        })
    }
}
