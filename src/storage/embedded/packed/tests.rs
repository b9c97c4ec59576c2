//! Packed texts come back exactly, and a search of them agrees with one of the texts.

use bytes::Bytes;
use rand::prelude::*;
use regex::Regex;

use super::search::TextSearch;
use super::templates::{Templates, TemplatesBuilder};
use super::texts::{self, PackedTexts, TextColumn};
use crate::model::text::Needle;
use crate::model::{TextTest, Texts};
use crate::storage::blocks::Verdict;

const FIXED: [&str; 14] =
    ["Disk", "risk", "ab", " ", " ", ".", "_", "-", "é", "\u{212a}", "ſ", "\0", "\"", "="];

/// Texts of a few templates, whose holes have each kind of slot, and some texts of none.
fn texts_of(random: &mut SmallRng) -> Texts {
    let part = |random: &mut SmallRng| random.random_range(0..FIXED.len() + 7);
    let shapes = Vec::from_iter(
        (0..6).map(|_| Vec::from_iter((0..random.random_range(0..9)).map(|_| part(random)))),
    );
    let text = |_| {
        let own = Vec::from_iter((0..4).map(|_| part(random)));
        let shape = shapes.get(random.random_range(0..49_usize).isqrt()).unwrap_or(&own);
        let spell = |part: &usize| match part.checked_sub(FIXED.len()) {
            None => FIXED[*part].to_owned(),
            Some(0) => format!(" {} ", random.random_range(0..300)),
            Some(1) => format!(" {:03}ms", random.random_range(0..2000)),
            Some(2) => format!(":{:x}", random.random::<u32>() >> random.random_range(0..32)),
            Some(3) => format!(" {}.", ["eth0", "Ab1", "00"].choose(random).unwrap()),
            Some(4) => format!("-{}", random.random::<u64>()),
            Some(5) => format!(" {} ", "7".repeat(random.random_range(1..25))),
            Some(_) => " 200 ".into(),
        };
        String::from_iter(shape.iter().map(spell))
    };
    (0..[3, 60, 700][shapes[0].len() % 3]).map(text).collect()
}

fn with_column(texts: &Texts, check: impl FnOnce(&TextColumn, &[u32])) {
    let mut builder = TemplatesBuilder::default();
    let PackedTexts { head, variables } = texts::pack(texts.iter(), &mut builder);
    let (templates, variables) =
        (Templates::unpack(&builder.pack()).unwrap(), Bytes::from(variables));
    let fetch = Box::new(|| Ok(variables.clone()));
    let column = TextColumn::new(&head.into(), texts.len(), &templates, fetch).unwrap();
    check(&column, &Vec::from_iter(0..texts.len() as u32));
}

#[test]
fn any_texts_come_back() {
    let mut random = SmallRng::seed_from_u64(1);
    for _ in 0..200 {
        let texts = texts_of(&mut random);
        with_column(&texts, |column, rows| {
            assert!(column.texts(rows).unwrap().iter().eq(texts.iter()));
            assert_eq!(column.texts(&[2, 0]).unwrap().parts(), texts.take(&[2, 0]).parts());
        });
    }
}

#[test]
fn a_search_of_templates_is_right_wherever_it_is_sure() {
    let (mut random, mut sure) = (SmallRng::seed_from_u64(2), [0; 2]);
    for _ in 0..100 {
        let texts = texts_of(&mut random);
        with_column(&texts, |column, rows| {
            for _ in 0..20 {
                let signs = Vec::from_iter(texts.get(random.random_range(0..texts.len())).chars());
                let start = random.random_range(0..=signs.len());
                let part =
                    String::from_iter(signs[start..].iter().take(random.random_range(0..12)));
                let mut flag = |text| if random.random() { text } else { "" };
                let pattern =
                    [flag("(?i)"), flag(r"(?-u:\b)"), &regex::escape(&part), flag(r"(?-u:\b)")];
                for test in [
                    TextTest::Pattern(Regex::new(&pattern.concat()).unwrap()),
                    TextTest::ContainsInAnyCase(Needle::new(&part)),
                    TextTest::Contains(part.clone()),
                ] {
                    let verdicts =
                        TextSearch::new(test.phrases(), |_| false).verdicts(column, rows).unwrap();
                    for (verdict, text) in verdicts.into_iter().zip(texts.iter()) {
                        let passes = test.passes(text);
                        assert!(
                            [Verdict::Unsure, passes.into()].contains(&verdict),
                            "{test:?} in {text:?}"
                        );
                        sure[usize::from(passes)] += usize::from(verdict != Verdict::Unsure);
                    }
                }
            }
        });
    }
    assert!(sure.iter().all(|count| *count > 100_000), "{sure:?}");
}

#[test]
fn damaged_texts_cause_no_panic() {
    let (mut random, mut refused) = (SmallRng::seed_from_u64(3), 0);
    for _ in 0..300 {
        let (texts, mut builder) = (texts_of(&mut random), TemplatesBuilder::default());
        let PackedTexts { mut head, mut variables } = texts::pack(texts.iter(), &mut builder);
        *head.iter_mut().chain(&mut variables).choose(&mut random).unwrap() = random.random();
        let (templates, variables) =
            (Templates::unpack(&builder.pack()).unwrap(), Bytes::from(variables));
        let column = TextColumn::new(
            &head.into(),
            texts.len(),
            &templates,
            Box::new(|| Ok(variables.clone())),
        );
        let rows = Vec::from_iter(0..texts.len() as u32);
        refused += usize::from(column.is_none_or(|column| column.texts(&rows).is_err()));
    }
    assert!(refused > 30, "{refused}");
}
