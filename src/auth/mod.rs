//! Who a caller is: a token's holder, or a person who has signed in.

mod id_token;
mod oidc;
mod people;
mod role;
mod seal;
pub mod tokens;

pub use self::oidc::{Attempt, Oidc, OidcClient, SignInError};
pub use self::people::{Member, Person, Roster};
pub use self::role::Role;
pub use self::seal::Sealer;
pub use self::tokens::{Token, Tokens};
