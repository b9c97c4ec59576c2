//! Which store some data belongs to, and in which format it is.

use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use super::{EngineKind, OpenError, StorageError};

/// The version of the embedded engines' file format. `docs/format.md` says when it rises.
pub const FORMAT: u32 = 2;

/// The contents of `format.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub format: u32,
    pub engine: EngineKind,
    /// The store's random id, which no other store shares.
    pub id: String,
    /// The ids of the stores that this one was restored from, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ancestors: Vec<String>,
}

impl Identity {
    pub fn new(engine: EngineKind, ancestors: Vec<String>) -> Result<Self, StorageError> {
        Ok(Self { format: FORMAT, engine, id: random_name()?, ancestors })
    }

    /// The store's identity, in this version's format.
    pub fn upgraded(self) -> Self {
        Self { format: FORMAT, ..self }
    }

    /// Fails if `json` is of a newer format, whose other fields may be anything.
    pub fn check_format(json: &[u8]) -> Result<(), OpenError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        match serde_json::from_slice(json) {
            Ok(Versioned { format }) if format > FORMAT => {
                Err(OpenError::NewerFormat { stored: format, known: FORMAT })
            }
            _ => Ok(()),
        }
    }
}

/// Makes a random name of sixteen hexadecimal digits.
pub fn random_name() -> Result<String, StorageError> {
    random_hex::<8>()
}

/// Makes a secret of 256 random bits, in hexadecimal.
pub fn random_secret() -> Result<String, StorageError> {
    random_hex::<32>()
}

fn random_hex<const BYTES: usize>() -> Result<String, StorageError> {
    let mut random = [0; BYTES];
    let filled = SystemRandom::new().fill(&mut random);
    filled
        .map(|()| hex::encode(random))
        .map_err(|_| StorageError::new("the system gives no random numbers"))
}
