//! Tells people of alerts: what goes into a message, how it reads, and how it is sent.

mod channel;
mod delivery;
mod email;
mod grouping;
mod message;
mod outbox;
mod payload;

pub use self::channel::{Channel, ChannelKind};
pub use self::delivery::{Undelivered, deliver};
pub use self::grouping::Situation;
pub use self::message::Message;
pub use self::outbox::{ChannelFailure, Outbox};
