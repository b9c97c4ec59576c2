//! The people who may enter, and which of them are admins.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Role;

/// Someone whom a proxy or an OpenID provider vouches for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Person {
    pub name: String,
    pub groups: Vec<String>,
}

/// An entry in a list of people.
#[derive(Clone, Debug)]
pub enum Member {
    Anyone,
    Named(String),
    /// All whose address ends in this `@domain`.
    OfDomain(String),
    OfGroup(String),
}

#[derive(Clone, Default)]
pub struct Roster {
    pub readers: Vec<Member>,
    pub admins: Vec<Member>,
}

impl FromStr for Member {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        match (text, text.strip_prefix("group:"), text.strip_prefix('*')) {
            ("*", ..) => Ok(Self::Anyone),
            (_, Some(group), _) if !group.is_empty() => Ok(Self::OfGroup(group.into())),
            (.., Some(domain)) if domain.starts_with('@') && !domain.contains('*') => {
                Ok(Self::OfDomain(domain.into()))
            }
            (_, None, _) if !text.is_empty() && !text.contains('*') => Ok(Self::Named(text.into())),
            _ => Err("expected a name or an e-mail address, *@DOMAIN, group:NAME or *"),
        }
    }
}

impl Member {
    fn includes(&self, Person { name, groups }: &Person) -> bool {
        match self {
            Self::Anyone => true,
            // Addresses are told apart in any case, and other names as they are spelt.
            Self::Named(own) => own == name || own.contains('@') && own.eq_ignore_ascii_case(name),
            Self::OfDomain(domain) => {
                name.find('@').is_some_and(|at| name[at..].eq_ignore_ascii_case(domain))
            }
            Self::OfGroup(group) => groups.contains(group),
        }
    }
}

impl Roster {
    pub fn role_of(&self, person: &Person) -> Option<Role> {
        let lists = [(&self.admins, Role::Admin), (&self.readers, Role::Read)];
        let own = lists.into_iter().find(|(list, _)| list.iter().any(|it| it.includes(person)));
        own.map(|(_, role)| role)
    }

    /// The groups that either list names.
    pub fn groups(&self) -> impl Iterator<Item = &String> {
        self.readers.iter().chain(&self.admins).filter_map(|member| match member {
            Member::OfGroup(group) => Some(group),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_admits_only_its_own_addresses() {
        let member: Member = "*@example.com".parse().unwrap();
        let admits =
            |name: &str| member.includes(&Person { name: name.into(), groups: Vec::new() });
        assert!(admits("one@Example.com"));
        for name in
            ["one@notexample.com", "one@example.com.org", "a@other.org@example.com", "example.com"]
        {
            assert!(!admits(name), "{name}");
        }
        for text in ["", "*example.com", "a*", "group:", "*@*.com"] {
            assert!(text.parse::<Member>().is_err(), "{text}");
        }
    }
}
