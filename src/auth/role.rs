//! What a caller may do.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Sends telemetry
    Ingest,
    /// Asks queries
    Read,
    /// Does both, changes settings and takes backups
    Admin,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Ingest, Self::Read, Self::Admin];

    pub fn name(self) -> &'static str {
        ["ingest", "read", "admin"][self as usize]
    }

    pub fn includes(self, other: Self) -> bool {
        self == other || self == Self::Admin
    }
}
